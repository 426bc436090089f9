"""DINOv2 (Oquab et al., 2023), with the PyTorch keys of Hugging Face's transformers.

Block 0 embeds the patches, and each transformer layer is one block. Between blocks an image is
float[1 + patches + summaries, width]: the class token, the patches, then the mean patch of each
pooled layer so far.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.encoders.base import BatchGroups, Block, Encoder

PATCH_SIZE = 14
_TRAINED_GRID = 37  # The position embeddings are stored for 518 px.
_HEAD_WIDTH = 64
_INIT = nn.initializers.normal(0.02)

_LAYER_NAMES = {
    "query": "attention.attention.query",
    "key": "attention.attention.key",
    "value": "attention.attention.value",
    "out": "attention.output.dense",
    "fc1": "mlp.fc1",
    "fc2": "mlp.fc2",
} | {name: name for name in ("norm1", "norm2", "layer_scale1", "layer_scale2")}


def bicubic_matrix(source: int, target: int) -> np.ndarray:
    """float32[target, source]: PyTorch's bicubic resampling, which differs from jax.image's."""
    a = -0.75
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((target, source), np.float32)
    np.add.at(matrix, (np.arange(target)[:, None], taps.clip(0, source - 1)), weights)
    return matrix


class _PatchProjection(nn.Module):
    """A convolution whose stride is its size, as the one matrix product that it is."""

    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        batch, height, width, channels = images.shape
        kernel = self.param("kernel", _INIT, (PATCH_SIZE, PATCH_SIZE, channels, self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        rows, columns = height // PATCH_SIZE, width // PATCH_SIZE
        patches = images.reshape(batch, rows, PATCH_SIZE, columns, -1).swapaxes(2, 3)
        patches = patches.reshape(batch, rows, columns, -1)
        return patches @ kernel.reshape(-1, self.width).astype(images.dtype) + bias


class _Tokens(nn.Module):
    """Patches [B, rows, columns, W] to tokens [B, 1 + rows * columns, W] that know their place."""

    @nn.compact
    def __call__(self, patches: jax.Array) -> jax.Array:
        batch, rows, columns, width = patches.shape
        class_token = self.param("cls_token", _INIT, (1, 1, width))
        positions = self.param("position_embeddings", _INIT, (1, 1 + _TRAINED_GRID**2, width))
        patches += jnp.einsum(
            "ri,cj,ijw->rcw",
            bicubic_matrix(_TRAINED_GRID, rows),
            bicubic_matrix(_TRAINED_GRID, columns),
            positions[0, 1:].reshape(_TRAINED_GRID, _TRAINED_GRID, width),
            precision="highest",
        )
        class_token = jnp.broadcast_to(class_token + positions[:, :1], (batch, 1, width))
        return jnp.concatenate([class_token, patches.reshape(batch, -1, width)], axis=1)


class _LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.param("lambda1", nn.initializers.ones, x.shape[-1:]).astype(x.dtype)


def _embed(images: jax.Array, groups: BatchGroups | None, *, width: int) -> jax.Array:
    patches = _PatchProjection(width, name="patches")(images)
    return _Tokens(name="tokens")(patches).astype(images.dtype)


def _has_flash_attention(dtype: jnp.dtype) -> bool:
    """cuDNN's fused attention takes half precision, on NVIDIA GPUs from Ampere on."""
    device = jax.local_devices()[0]
    return (
        dtype in (jnp.bfloat16, jnp.float16)
        and "cuda" in device.client.platform_version
        and float(device.compute_capability) >= 8
    )


def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Softmax attention of query [B, Q, heads, d] over key and value [B, T, heads, d]."""
    if query.shape[1] > 1 and _has_flash_attention(query.dtype):
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    scores = jnp.einsum(
        "bhqd,bhtd->bhqt", query * _HEAD_WIDTH**-0.5, key, preferred_element_type=jnp.float32
    )
    # With `initial`, XLA's CPU backend leaves the exponential to its own, faster, code.
    largest = scores.max(-1, keepdims=True, initial=jnp.finfo(jnp.float32).min)
    weights = jnp.exp(scores - jax.lax.stop_gradient(largest))
    # Normalising after the product divides d numbers for each query instead of T.
    mixed = (weights.astype(value.dtype) @ value) / weights.sum(-1, keepdims=True)
    return mixed.astype(value.dtype).swapaxes(1, 2)


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. jax.nn.gelu goes through erfc, which takes three times as long on a CPU."""
    return (0.5 * x * (1 + jax.lax.erf(x.astype(jnp.float32) * 0.5**0.5))).astype(x.dtype)


def _layer(x: jax.Array, keep: int | None = None) -> jax.Array:
    """One transformer layer. It computes the first `keep` tokens of its output, or all."""
    batch, _, width = x.shape
    dense = partial(nn.Dense, dtype=x.dtype, kernel_init=_INIT)
    norm = partial(nn.LayerNorm, epsilon=1e-6, dtype=x.dtype)

    def heads(tokens: jax.Array, name: str) -> jax.Array:
        return dense(width, name=name)(tokens).reshape(batch, -1, width // _HEAD_WIDTH, _HEAD_WIDTH)

    y = norm(name="norm1")(x)
    y = attend(heads(y[:, :keep], "query"), heads(y, "key"), heads(y, "value"))
    y = dense(width, name="out")(y.reshape(batch, -1, width))
    x = x[:, :keep] + _LayerScale(name="layer_scale1")(y)
    y = dense(4 * width, name="fc1")(norm(name="norm2")(x))
    y = dense(width, name="fc2")(gelu(y))
    return x + _LayerScale(name="layer_scale2")(y)


def _patch_mean(tokens: jax.Array) -> jax.Array:
    """[B, T, W] -> [B, 1, W]: the mean patch, after the final norm but for its scale and bias."""
    patches = jax.nn.standardize(tokens[:, 1:].astype(jnp.float32), epsilon=1e-6)
    return patches.mean(axis=1, keepdims=True).astype(tokens.dtype)


def _middle_layer(
    x: jax.Array, groups: BatchGroups | None, *, summaries: int, summarise: bool
) -> jax.Array:
    """A layer that passes on the last `summaries` rows untouched, and may add one."""
    tokens, passed = jnp.split(x, [x.shape[1] - summaries], axis=1)
    tokens = _layer(tokens)
    return jnp.concatenate([tokens, passed] + ([_patch_mean(tokens)] if summarise else []), axis=1)


class _FinalNorm(nn.Module):
    @nn.compact
    def __call__(self, class_token: jax.Array, summaries: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, class_token.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, class_token.shape[-1:])
        class_token = jax.nn.standardize(class_token.astype(jnp.float32), epsilon=1e-6)
        return jnp.concatenate([class_token, summaries], axis=1) * scale + bias


def _last_layer(x: jax.Array, groups: BatchGroups | None, *, summaries: int) -> jax.Array:
    """The class token and the summaries, side by side. No other token is computed."""
    tokens, passed = jnp.split(x, [x.shape[1] - summaries], axis=1)
    return _FinalNorm(name="final_norm")(_layer(tokens, keep=1), passed).reshape(x.shape[0], -1)


class DinoV2(Encoder):
    """A vision transformer on 14 px patches, for any image whose sides are multiples of 14.

    Attributes:
      pooled_layers: the layers, counted from 1 and before the last, whose mean patch follows the
        class token in the features.
    """

    width: int = 384
    depth: int = 12
    pooled_layers: tuple[int, ...] = ()

    @nn.nowrap
    def blocks(self) -> list[Block]:
        names = {"patches": "embeddings.patch_embeddings.projection", "tokens": "embeddings"}
        blocks = [Block(partial(_embed, width=self.width), "", names)]
        for index in range(self.depth):
            names = {ours: f"encoder.layer.{index}.{key}" for ours, key in _LAYER_NAMES.items()}
            summaries = sum(layer <= index for layer in self.pooled_layers)
            run = partial(_last_layer, summaries=summaries)
            if index < self.depth - 1:
                summarise = index + 1 in self.pooled_layers
                run = partial(_middle_layer, summaries=summaries, summarise=summarise)
            blocks.append(Block(run, "", names | {"final_norm": "layernorm"}))
        return blocks
