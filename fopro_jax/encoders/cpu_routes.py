"""Convolution and max pooling, by routes that avoid XLA's slow paths on CPUs.

Accelerators and exports get XLA's own operations. All routes compute the same function.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from functools import reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_IS_PORTABLE = contextvars.ContextVar("is_portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced in here takes none of these routes, as it may run anywhere."""
    token = _IS_PORTABLE.set(True)
    try:
        yield
    finally:
        _IS_PORTABLE.reset(token)


def _takes_cpu_routes() -> bool:
    return jax.default_backend() == "cpu" and not _IS_PORTABLE.get()


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves x [B, H, W, I] with kernel [K, K, I, O], padding each side with K // 2 zeros."""
    if not _takes_cpu_routes():
        return _xla_convolve(x, kernel, stride)
    size, output_side = len(kernel), -(-max(x.shape[1:3]) // stride)
    if size == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    if output_side <= 4:  # XLA takes up to a hundred times as long on these.
        return _convolve_patches(x, kernel, stride)
    return _xla_convolve(x, kernel, stride)


def _xla_convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _windows(padded: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """For each place in a size x size window, the pixel that every window has there."""
    batch, height, width, channels = padded.shape
    return [
        jax.lax.slice(
            padded,
            (0, i, j, 0),
            (batch, height - size + 1 + i, width - size + 1 + j, channels),
            (1, stride, stride, 1),
        )
        for i, j in np.ndindex(size, size)
    ]


def _pad(x: jax.Array, margin: int, value: float = 0) -> jax.Array:
    return jnp.pad(x, ((0, 0), (margin, margin), (margin, margin), (0, 0)), constant_values=value)


def _convolve_patches(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size = len(kernel)
    patches = jnp.concatenate(_windows(_pad(x, size // 2), size, stride), axis=-1)
    y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, kernel.shape[-1])
    return y.reshape(*patches.shape[:3], -1)


def max_pool(x: jax.Array, size: int = 2, padding: int = 0) -> jax.Array:
    """Max pooling of x [B, H, W, C] with stride 2, over windows of 2 or 3 pixels a side."""
    if not _takes_cpu_routes():
        return nn.max_pool(x, (size, size), (2, 2), [(padding, padding)] * 2)
    # The first of equals wins, and takes the gradient, as in PyTorch.
    return reduce(lambda a, b: jnp.where(a < b, b, a), _windows(_pad(x, padding, -np.inf), size, 2))
