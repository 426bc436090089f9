"""SigLIP 2's image tower (Tschannen et al., 2025), with the PyTorch keys of transformers.

Block 0 embeds the patches, each transformer layer is one block, and the last block pools.
Between blocks an image is float[patches, width].
"""

from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.data.augment import PixelScale
from fopro_jax.encoders import transformer
from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.merging import Merged
from fopro_jax.encoders.operators import tanh_gelu
from fopro_jax.encoders.transformer import INIT, Layer

# Of 196 tokens, those that the quick encoder keeps in each twelfth of its layers. Merging in the
# first two would lose several times as much for the work that it saves.
_QUICK_TOKENS = (196, 196, 128, 96, 72, 64, 64, 64, 64, 56, 48, 32)

_MLP_NAMES = {"fc1": "mlp.fc1", "fc2": "mlp.fc2"}
_LAYER_NAMES = _MLP_NAMES | {
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.out_proj",
}
_POOL_NAMES = {ours: f"head.{key}" for ours, key in _MLP_NAMES.items()} | {
    "final_norm": "post_layernorm",
    "probe": "head",
    "attention": "head.attention",
    "out": "head.attention.out_proj",
    "norm2": "head.layernorm",
}


def layer_block(
    layer: Layer, index: int, keep: slice = slice(None), count: int | None = None
) -> Block:
    """Layer `index` of either tower. It computes the tokens `keep`, or merges them to `count`."""

    def run(x: jax.Array | Merged, groups: BatchGroups | None) -> jax.Array | Merged:
        if not isinstance(x, Merged):
            if count is None or count == x.shape[1]:
                return transformer.layer(x, layer, keep)
            x = Merged(x, jnp.ones(x.shape[:2]))
        return transformer.merging_layer(x, layer, count or x.sizes.shape[1])

    return Block(run, f"encoder.layers.{index}.", _LAYER_NAMES)


class Table(nn.Module):
    """A learned array, under the name that PyTorch gives it."""

    shape: tuple[int, ...]
    leaf: str = "weight"

    @nn.compact
    def __call__(self) -> jax.Array:
        return self.param(self.leaf, INIT, self.shape)


def _embed(
    images: jax.Array, groups: BatchGroups | None, *, width: int, patch_size: int, grid: int
) -> jax.Array:
    patches = transformer.PatchProjection(width, patch_size, name="patch_embedding")(images)
    batch, rows, columns, _ = patches.shape
    positions = Table((grid**2, width), name="position_embedding")()
    patches += transformer.resize_positions(positions, grid, rows, columns)
    return patches.reshape(batch, -1, width).astype(images.dtype)


class _PackedAttention(nn.Module):
    """torch.nn.MultiheadAttention before its output layer. One matrix holds three projections."""

    heads: int

    @nn.compact
    def __call__(self, query: jax.Array, tokens: jax.Array, sizes: jax.Array | None) -> jax.Array:
        width = tokens.shape[-1]
        weights = self.param("in_proj_weight", INIT, (3 * width, width)).reshape(3, width, width)
        biases = self.param("in_proj_bias", nn.initializers.zeros, (3 * width,)).reshape(3, width)
        queries, keys, values = (
            transformer.split_heads(
                x @ weights[i].T.astype(x.dtype) + biases[i].astype(x.dtype), self.heads
            )
            for i, x in enumerate((query, tokens, tokens))
        )
        if sizes is None:
            return transformer.attend(queries, keys, values).reshape(query.shape)
        affinities = transformer.affinities(queries, keys) * sizes[:, None, None]
        return transformer.mix(affinities, values).reshape(query.shape)


def _pool(last: jax.Array | Merged, groups: BatchGroups | None, *, layer: Layer) -> jax.Array:
    """[B, T, W] -> float32[B, W]: what one learned query, the probe, finds in the tokens."""
    tokens, sizes = last if isinstance(last, Merged) else (last, None)
    batch, _, width = tokens.shape
    probe = Table((1, 1, width), "probe", name="probe")().astype(tokens.dtype)
    x = _PackedAttention(layer.heads, name="attention")(
        jnp.broadcast_to(probe, (batch, 1, width)), transformer.norm(tokens, "final_norm"), sizes
    )
    x = transformer.dense(x[:, 0], width, "out")
    return (x + transformer.feed_forward(x, layer)).astype(jnp.float32)


class SiglipVision(Encoder):
    """A vision transformer for any image whose sides are multiples of `patch_size`.

    Attributes:
      grid: the patches along a side for which the position embeddings are stored.
      token_counts: if any, how many tokens each layer merges its own to.
    """

    width: int = 768
    depth: int = 12
    heads: int = 12
    hidden: int = 3072
    patch_size: int = 16
    grid: int = 14
    token_counts: tuple[int, ...] = ()

    pixel_scale: ClassVar[PixelScale] = PixelScale((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    resampling: ClassVar[str] = "bilinear"

    @property
    def layer(self) -> Layer:
        return Layer(self.heads, self.hidden, tanh_gelu)

    @nn.nowrap
    def quick(self, size: int) -> tuple[Encoder, int]:
        """Half the work, by merging tokens. Smaller images would cost far more accuracy."""
        patches = (size // self.patch_size) ** 2
        kept = (_QUICK_TOKENS[12 * index // self.depth] for index in range(self.depth))
        counts = (max(count, count * patches // _QUICK_TOKENS[0]) for count in kept)
        return self.clone(token_counts=tuple(min(count, patches) for count in counts)), size

    @nn.nowrap
    def blocks(self) -> list[Block]:
        counts = dict(enumerate(self.token_counts))
        embed = partial(_embed, width=self.width, patch_size=self.patch_size, grid=self.grid)
        return [
            Block(embed, "embeddings."),
            *(layer_block(self.layer, k, count=counts.get(k)) for k in range(self.depth)),
            Block(partial(_pool, layer=self.layer), "", _POOL_NAMES),
        ]
