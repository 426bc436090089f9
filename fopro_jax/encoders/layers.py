"""The layers that the convolutional encoders share. They compute what PyTorch's do."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.encoders.base import BatchGroups, Block
from fopro_jax.encoders.cpu_routes import convolve, convolve_depthwise
from fopro_jax.encoders.operators import average_pool

MOMENTUM = 0.1
EPSILON = 1e-5


class Conv(nn.Module):
    """A square convolution, padded with size // 2 zeros on each side."""

    features: int
    size: int = 3
    stride: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        he_normal = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        kernel = self.param("kernel", he_normal, (self.size, self.size, x.shape[-1], self.features))
        y = convolve(x, kernel.astype(x.dtype), self.stride)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return y


class DepthwiseConv(nn.Module):
    """A `Conv` of each channel by itself."""

    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, 1, x.shape[-1])
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        return convolve_depthwise(x, kernel.astype(x.dtype), self.stride)


def group_moments(x: jax.Array, groups: BatchGroups) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean [G, C], biased variance [G, C] and pixel count [G, 1] of each group of images.

    Args:
      x: float32[B, H, W, C], this device's part of the global batch.
    """
    batch, height, width, channels = x.shape
    per_image = [x.sum((1, 2)), jnp.square(x).sum((1, 2)), jnp.full((batch, 1), height * width)]
    sums = jnp.where(groups.ids[:, None] >= 0, jnp.concatenate(per_image, axis=1), 0)
    sums = jnp.matmul(jax.nn.one_hot(groups.ids, groups.count).T, sums, precision="highest")
    if groups.axis_name is not None:
        sums = jax.lax.psum(sums, groups.axis_name)
    total, squares, pixels = jnp.split(sums, [channels, 2 * channels], axis=1)
    mean = total / jnp.maximum(pixels, 1)
    variance = jnp.maximum(squares / jnp.maximum(pixels, 1) - jnp.square(mean), 0)
    return mean, variance, pixels


def _updated_average(average: jax.Array, per_group: jax.Array, present: jax.Array) -> jax.Array:
    """Moves `average` [C] towards the mean of the rows of `per_group` [G, C] that are present."""
    change = jnp.where(present, per_group - average, 0).sum(0) / jnp.maximum(present.sum(), 1)
    return average + MOMENTUM * jax.lax.stop_gradient(change)


class BatchNorm(nn.Module):
    """Batch norm over groups of images, wherever those images are among the devices."""

    @nn.compact
    def __call__(self, x: jax.Array, groups: BatchGroups | None) -> jax.Array:
        shape = (x.shape[-1],)
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        if groups is None:
            gain = scale * jax.lax.rsqrt(running_var.value + EPSILON)
            return ((x - running_mean.value) * gain + bias).astype(x.dtype)

        mean, variance, pixels = group_moments(x.astype(jnp.float32), groups)
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            unbiased = variance * pixels / jnp.maximum(pixels - 1, 1)
            running_mean.value = _updated_average(running_mean.value, mean, pixels > 0)
            running_var.value = _updated_average(running_var.value, unbiased, pixels > 0)

        gain = scale * jax.lax.rsqrt(variance + EPSILON)
        # A masked image belongs to no group: its gain is 0, so it comes out as the bias.
        membership = jax.nn.one_hot(groups.ids, groups.count)
        affine = jnp.matmul(membership, jnp.hstack([gain, -mean * gain]), precision="highest")
        gain, shift = jnp.split(affine[:, None, None], 2, axis=-1)
        return (x * gain + (shift + bias)).astype(x.dtype)


def conv_bn(
    x: jax.Array, groups: BatchGroups | None, tag: str, features: int, size: int, stride: int = 1
) -> jax.Array:
    """A convolution named conv<tag>, then a batch norm named bn<tag>."""
    x = Conv(features, size, stride, name=f"conv{tag}")(x)
    return BatchNorm(name=f"bn{tag}")(x, groups)


def mean_features(x: jax.Array) -> jax.Array:
    """float[B, H, W, C] to float32[B, C]."""
    return average_pool(x).reshape(x.shape[0], -1)


def pooled(
    blocks: list[Block], pool: Callable[[jax.Array], jax.Array] = mean_features
) -> list[Block]:
    """The same blocks, with `pool` applied to the output of the last."""
    *body, last = blocks
    return [*body, dataclasses.replace(last, run=lambda x, groups: pool(last.run(x, groups)))]
