"""Convolution and max pooling, by routes that avoid XLA's slow paths on CPUs.

Accelerators and exports get XLA's own operations. All routes compute the same function.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint

_Pair = tuple[jax.Array, jax.Array]
_IS_PORTABLE = contextvars.ContextVar("is_portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced in here takes none of these routes, as it may run anywhere."""
    token = _IS_PORTABLE.set(True)
    try:
        yield
    finally:
        _IS_PORTABLE.reset(token)


def is_portable() -> bool:
    return _IS_PORTABLE.get()


def _takes_cpu_routes() -> bool:
    return jax.default_backend() == "cpu" and not is_portable()


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves x [B, H, W, I] with kernel [K, K, I, O], padding each side with K // 2 zeros."""
    if not _takes_cpu_routes():
        return _xla_convolve(x, kernel, stride)
    size, output_side = len(kernel), -(-max(x.shape[1:3]) // stride)
    if size == 1:
        return _pointwise(x[:, ::stride, ::stride], kernel[0, 0])
    if output_side <= 4:  # XLA takes up to a hundred times as long on these.
        return _convolve_patches(x, kernel, stride)
    return _xla_convolve(x, kernel, stride)


@jax.custom_vjp
def _pointwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _pointwise_backward(operands: _Pair, upstream: jax.Array) -> _Pair:
    """XLA would compute `upstream` again in transposed order, which misses the cache."""
    x, kernel = operands
    inputs, outputs = jax.lax.optimization_barrier(
        (x.reshape(-1, x.shape[-1]), upstream.reshape(-1, upstream.shape[-1]))
    )
    is_widening = inputs.shape[1] < outputs.shape[1]
    narrow, wide = (inputs, outputs) if is_widening else (outputs, inputs)
    columns = jax.lax.optimization_barrier(with_layout_constraint(narrow.T, Layout((0, 1))))
    product = jax.lax.optimization_barrier(columns @ wide)
    return (outputs @ kernel.T).reshape(x.shape), product if is_widening else product.T


_pointwise.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _pointwise_backward)


def _xla_convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(
        *(x, kernel, (stride, stride), [(len(kernel) // 2,) * 2] * 2),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def convolve_depthwise(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """As `convolve`, with a kernel [K, K, 1, I] that keeps the channels apart."""
    route = _shifted_sum if _takes_cpu_routes() else _xla_convolve
    return route(x, kernel, stride)


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _shifted_sum(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return _weigh_windows(_pad(x, len(kernel) // 2), kernel, stride)


def _weigh_windows(padded: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    # Left alone, XLA would compute the input again for each shift.
    windows = _windows(jax.lax.optimization_barrier(padded), len(kernel), stride)
    taps = kernel.reshape(len(windows), -1)
    return jax.lax.optimization_barrier(sum(x * taps[k] for k, x in enumerate(windows)))


def _shifted_forward(x: jax.Array, kernel: jax.Array, stride: int) -> tuple[jax.Array, _Pair]:
    return _shifted_sum(x, kernel, stride), (x, kernel)


def _shifted_backward(stride: int, operands: _Pair, upstream: jax.Array) -> _Pair:
    """JAX's own gradient would pad a copy of `upstream` for each shift."""
    (x, kernel), upstream = operands, jax.lax.optimization_barrier(upstream)
    margin = len(kernel) // 2
    margins = [(margin, margin + (side - 1) % stride, stride - 1) for side in x.shape[1:3]]
    spread = jax.lax.pad(upstream, jnp.zeros((), x.dtype), [(0, 0, 0), *margins, (0, 0, 0)])
    windows = _windows(jax.lax.optimization_barrier(_pad(x, margin)), len(kernel), stride)
    taps = jnp.stack([jnp.sum(window * upstream, axis=(0, 1, 2)) for window in windows])
    return _weigh_windows(spread, kernel[::-1, ::-1], 1), taps.reshape(kernel.shape)


_shifted_sum.defvjp(_shifted_forward, _shifted_backward)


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
