"""The parts that the transformers share: patches, positions, attention and the pre-norm layer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.encoders.cpu_routes import is_portable
from fopro_jax.encoders.merging import Merged, choose_groups, merge
from fopro_jax.encoders.mixed_precision import dot_general, matmul
from fopro_jax.encoders.operators import last_softmax, layer_norm

INIT = nn.initializers.normal(0.02)


class Layer(NamedTuple):
    """What all the layers of a transformer share.

    Attributes:
      hidden: the width of the perceptron.
      scaled: whether each branch has a learned scale for each channel (LayerScale).
    """

    heads: int
    hidden: int
    activation: Callable[[jax.Array], jax.Array]
    scaled: bool = False


class PatchProjection(nn.Module):
    """A convolution whose stride is its size, as the one matrix product that it is."""

    width: int
    size: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        batch, height, width, channels = images.shape
        kernel = self.param("kernel", INIT, (self.size, self.size, channels, self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        rows, columns = height // self.size, width // self.size
        patches = images.reshape(batch, rows, self.size, columns, -1).swapaxes(2, 3)
        patches = patches.reshape(batch, rows, columns, -1)
        return patches @ kernel.reshape(-1, self.width).astype(images.dtype) + bias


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


def resize_positions(positions: jax.Array, grid: int, rows: int, columns: int) -> jax.Array:
    """Position embeddings [grid * grid, W] to [rows, columns, W]."""
    return jnp.einsum(
        "ri,cj,ijw->rcw",
        bicubic_matrix(grid, rows),
        bicubic_matrix(grid, columns),
        positions.reshape(grid, grid, -1),
        precision="highest",
    )


def has_flash_attention(dtype: jnp.dtype) -> bool:
    """cuDNN's fused attention takes half precision, on NVIDIA GPUs from Ampere on."""
    device = jax.local_devices()[0]
    return (
        dtype in (jnp.bfloat16, jnp.float16)
        and "cuda" in device.client.platform_version
        and float(device.compute_capability) >= 8
    )


def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Softmax attention of query [B, Q, heads, d] over key and value [B, T, heads, d]."""
    if is_portable():
        return (last_softmax(_scores(query, key)) @ value.swapaxes(1, 2)).swapaxes(1, 2)
    if query.shape[1] > 1 and has_flash_attention(query.dtype):
        return _flash_attend(query, key, value)
    return mix(affinities(query, key), value)


def _scores(query: jax.Array, key: jax.Array) -> jax.Array:
    query, key = query.swapaxes(1, 2) * query.shape[-1] ** -0.5, key.swapaxes(1, 2)
    return matmul(query, key.mT, jnp.float32)


def affinities(query: jax.Array, key: jax.Array) -> jax.Array:
    """float32[B, heads, Q, T]: the weights of attention, before they are made to sum to 1."""
    scores = _scores(query, key)
    # With `initial`, XLA's CPU backend leaves the exponential to its own, faster, code.
    largest = scores.max(-1, keepdims=True, initial=jnp.finfo(jnp.float32).min)
    return jnp.exp(scores - jax.lax.stop_gradient(largest))


def mix(weights: jax.Array, value: jax.Array) -> jax.Array:
    """[B, heads, Q, T], [B, T, heads, d] -> [B, Q, heads, d]: weighted means of the values."""
    # Normalising after the product divides d numbers for each query instead of T.
    sums = matmul(weights.astype(value.dtype), value.swapaxes(1, 2))
    return (sums / weights.sum(-1, keepdims=True)).astype(value.dtype).swapaxes(1, 2)


def _flash_attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Under `grad`, JAX's cuDNN call refuses odd lengths. They get one more token, masked out."""
    queries, keys = query.shape[1], key.shape[1]
    even = (jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in (query, key, value))
    lengths = jnp.full(key.shape[:1], keys, jnp.int32) if keys % 2 else None
    attention = partial(jax.nn.dot_product_attention, implementation="cudnn")
    return attention(*even, key_value_seq_lengths=lengths)[:, :queries]


def split_heads(x: jax.Array, heads: int) -> jax.Array:
    """[B, T, W] -> [B, T, heads, W / heads]."""
    return x.reshape(*x.shape[:2], heads, -1)


def dense(x: jax.Array, width: int, name: str) -> jax.Array:
    return nn.Dense(width, dtype=x.dtype, kernel_init=INIT, dot_general=dot_general, name=name)(x)


class LayerNorm(nn.Module):
    """Its result is in float32."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        return layer_norm(x, scale, self.param("bias", nn.initializers.zeros, x.shape[-1:]))


def norm(x: jax.Array, name: str) -> jax.Array:
    return LayerNorm(name=name)(x).astype(x.dtype)


def feed_forward(x: jax.Array, kind: Layer) -> jax.Array:
    """The second branch of a layer: a norm, then a perceptron."""
    return dense(kind.activation(dense(norm(x, "norm2"), kind.hidden, "fc1")), x.shape[-1], "fc2")


class _LayerScale(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return x * self.param("lambda1", nn.initializers.ones, x.shape[-1:]).astype(x.dtype)


def _project_heads(x: jax.Array, heads: int, keep: slice = slice(None)) -> list[jax.Array]:
    """The queries of the tokens `keep`, and every token's key and value."""
    y = norm(x, "norm1")
    inputs = {"query": y[:, keep], "key": y, "value": y}
    return [split_heads(dense(one, x.shape[-1], name), heads) for name, one in inputs.items()]


def layer(x: jax.Array, kind: Layer, keep: slice = slice(None)) -> jax.Array:
    """One transformer layer on tokens [B, T, W]. It creates named Flax layers, as a block does.

    Only the tokens `keep` of the output are computed.
    """
    batch, _, width = x.shape

    def scale(branch: jax.Array, name: str) -> jax.Array:
        return _LayerScale(name=name)(branch) if kind.scaled else branch

    y = dense(attend(*_project_heads(x, kind.heads, keep)).reshape(batch, -1, width), width, "out")
    x = x[:, keep] + scale(y, "layer_scale1")
    return x + scale(feed_forward(x, kind), "layer_scale2")


def merging_layer(merged: Merged, kind: Layer, count: int) -> Merged:
    """`layer` on tokens that each stand for some patches. After attention, `count` remain."""
    x, sizes = merged
    query, key, value = _project_heads(x, kind.heads)
    weights = affinities(query, key) * sizes[:, None, None]
    x += dense(mix(weights, value).reshape(x.shape), x.shape[-1], "out")
    if count < x.shape[1]:
        received = jnp.einsum("bhq,bhqt->bt", sizes[:, None] / weights.sum(-1), weights)
        groups = choose_groups(value.reshape(x.shape), received, count)
        x, sizes = merge(Merged(x, sizes), groups, received)
    return Merged(x + feed_forward(x, kind), sizes)
