"""DINOv2 (Oquab et al., 2023), with the PyTorch keys of Hugging Face's transformers.

Block 0 embeds the patches, and each transformer layer is one block. Between blocks an image is
float[1 + patches + summaries, width]: the class token, the patches, then the mean patch of each
pooled layer so far.
"""

from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.encoders import transformer
from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.operators import exact_gelu, layer_norm
from fopro_jax.encoders.transformer import INIT, Layer

PATCH_SIZE = 14
_TRAINED_GRID = 37  # The position embeddings are stored for 518 px.
_QUICK_GRID = 14  # In place of 16. At 12, wrong files among look-alike classes start to be missed.

_LAYER_NAMES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "out": "attention.output.dense",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
} | {name: name for name in ("norm1", "norm2", "layer_scale1", "layer_scale2")}


class _Tokens(nn.Module):
    """Patches [B, rows, columns, W] to tokens [B, 1 + rows * columns, W] that know their place."""

    @nn.compact
    def __call__(self, patches: jax.Array) -> jax.Array:
        batch, rows, columns, width = patches.shape
        class_token = self.param("cls_token", INIT, (1, 1, width))
        positions = self.param("position_embeddings", INIT, (1, 1 + _TRAINED_GRID**2, width))
        patches += transformer.resize_positions(positions[0, 1:], _TRAINED_GRID, rows, columns)
        class_token = jnp.broadcast_to(class_token + positions[:, :1], (batch, 1, width))
        return jnp.concatenate([class_token, patches.reshape(batch, -1, width)], axis=1)


def _embed(images: jax.Array, groups: BatchGroups | None, *, width: int) -> jax.Array:
    patches = transformer.PatchProjection(width, PATCH_SIZE, name="patches")(images)
    return _Tokens(name="tokens")(patches).astype(images.dtype)


def _standardize(x: jax.Array) -> jax.Array:
    return layer_norm(x, jnp.ones(x.shape[-1:]), jnp.zeros(x.shape[-1:]))


def _patch_mean(tokens: jax.Array) -> jax.Array:
    """[B, T, W] -> [B, 1, W]: the mean patch, after the final norm but for its scale and bias."""
    return _standardize(tokens[:, 1:]).mean(axis=1, keepdims=True).astype(tokens.dtype)


def _middle_layer(
    x: jax.Array, groups: BatchGroups | None, *, layer: Layer, summaries: int, summarise: bool
) -> jax.Array:
    """A layer that passes on the last `summaries` rows untouched, and may add one."""
    tokens, passed = jnp.split(x, [x.shape[1] - summaries], axis=1)
    tokens = transformer.layer(tokens, layer)
    return jnp.concatenate([tokens, passed] + ([_patch_mean(tokens)] if summarise else []), axis=1)


class _FinalNorm(nn.Module):
    @nn.compact
    def __call__(self, class_token: jax.Array, summaries: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, class_token.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, class_token.shape[-1:])
        return jnp.concatenate([_standardize(class_token), summaries], axis=1) * scale + bias


def _last_layer(
    x: jax.Array, groups: BatchGroups | None, *, layer: Layer, summaries: int
) -> jax.Array:
    """The class token and the summaries, side by side. No other token is computed."""
    tokens, passed = jnp.split(x, [x.shape[1] - summaries], axis=1)
    class_token = transformer.layer(tokens, layer, keep=slice(1))
    return _FinalNorm(name="final_norm")(class_token, passed).reshape(x.shape[0], -1)


class DinoV2(Encoder):
    """A vision transformer on 14 px patches, for any image whose sides are multiples of 14.

    Attributes:
      pooled_layers: the layers, counted from 1 and before the last, whose mean patch follows the
        class token in the features.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    hidden: int = 1536
    pooled_layers: tuple[int, ...] = ()

    patch_size: ClassVar[int] = PATCH_SIZE

    @nn.nowrap
    def quick(self, size: int) -> tuple[Encoder, int]:
        """A quarter less work, by smaller images. Merging tokens would lose more."""
        grid = size // PATCH_SIZE
        return self, PATCH_SIZE * min(grid, max(_QUICK_GRID, grid * _QUICK_GRID // 16))

    @nn.nowrap
    def canonical_torch_key(self, key: str) -> str:
        # A model of transformers 5 has other names in memory than in the files that it saves.
        for short, layer in {"q": "query", "k": "key", "v": "value", "o": "out"}.items():
            key = key.replace(f"attention.{short}_proj", _LAYER_NAMES[layer])
        return key

    @nn.nowrap
    def blocks(self) -> list[Block]:
        names = {"patches": "embeddings.patch_embeddings.projection", "tokens": "embeddings"}
        blocks = [Block(partial(_embed, width=self.width), "", names)]
        layer = Layer(self.heads, self.hidden, exact_gelu, scaled=True)
        for index in range(self.depth):
            names = {ours: f"encoder.layer.{index}.{key}" for ours, key in _LAYER_NAMES.items()}
            summaries = sum(pooled <= index for pooled in self.pooled_layers)
            run = partial(_last_layer, layer=layer, summaries=summaries)
            if index < self.depth - 1:
                summarise = index + 1 in self.pooled_layers
                run = partial(_middle_layer, layer=layer, summaries=summaries, summarise=summarise)
            blocks.append(Block(run, "", names | {"final_norm": "layernorm"}))
        return blocks
