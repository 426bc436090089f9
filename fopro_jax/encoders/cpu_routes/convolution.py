"""Convolution and max pooling, by routes that avoid XLA's slow paths on CPUs.

Accelerators and exports get XLA's own operations. All routes compute the same function.
"""

import contextlib
import contextvars
import itertools
import math
from collections.abc import Iterator
from functools import partial, reduce

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.encoders.cpu_routes import winograd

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
    if size == 3 and output_side <= 2:
        return _convolve_tap_by_tap(x, kernel, stride)
    if output_side <= 4:
        return _convolve_patches(x, kernel, stride)
    # Winograd's transforms pay from a few dozen channels on, and need float32's precision.
    if (size, stride) == (3, 1) and x.shape[-1] >= 32 and x.dtype == jnp.float32:
        return winograd.convolve(x, kernel, 4 if output_side >= 16 else 3 if output_side > 8 else 2)
    return _convolve_large(x, kernel, stride)


def _xla_convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _convolve_tap_by_tap(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """One product for each kernel tap, over the pixels it meets. Tiny maps are mostly padding."""
    batch, height, width, inputs = x.shape
    pad = len(kernel) // 2
    rows, columns = range(0, height, stride), range(0, width, stride)
    # Unstacked, not indexed: the gradient is then one concatenation, not a sum of padded arrays.
    pixels = jnp.unstack(x.reshape(batch, -1, inputs), axis=1)
    taps = jnp.unstack(kernel.reshape(-1, *kernel.shape[2:]))
    terms: dict[tuple[int, int], list[jax.Array]] = {
        p: [] for p in itertools.product(rows, columns)
    }
    for (i, j), tap in zip(itertools.product(range(-pad, pad + 1), repeat=2), taps, strict=True):
        if met := [(r, c) for r, c in terms if 0 <= r + i < height and 0 <= c + j < width]:
            products = jnp.concatenate([pixels[(r + i) * width + c + j] for r, c in met]) @ tap
            for position, term in zip(met, jnp.split(products, len(met)), strict=True):
                terms[position].append(term)
    outputs = jnp.stack([reduce(jnp.add, parts) for parts in terms.values()], axis=1)
    return outputs.reshape(batch, len(rows), len(columns), -1)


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


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve_large(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """XLA's convolution, with the kernel's gradient as one matrix product."""
    # With no gradient to take, few and deep patches are quicker to write out.
    is_deep = stride > 1 and x.shape[-1] >= 128
    return (_convolve_patches if is_deep else _xla_convolve)(x, kernel, stride)


def _convolve_large_forward(
    x: jax.Array, kernel: jax.Array, stride: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _xla_convolve(x, kernel, stride), (x, kernel)


def _convolve_large_backward(
    stride: int, saved: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    (dx,) = jax.vjp(lambda x: _xla_convolve(x, kernel, stride), x)[1](dy)
    return dx, _kernel_gradient_from_patches(x, dy, len(kernel), stride)


def _kernel_gradient_from_patches(x: jax.Array, dy: jax.Array, size: int, stride: int) -> jax.Array:
    """A gather copies whole rows of each patch."""
    _, rows, columns, outputs = dy.shape
    shape = (size, size, x.shape[-1])
    tops, lefts = stride * np.indices((rows, columns), np.int32).reshape(2, -1)

    def patches_of(image: jax.Array) -> jax.Array:
        return jax.vmap(lambda i, j: jax.lax.dynamic_slice(image, (i, j, 0), shape))(tops, lefts)

    patches = jax.lax.map(patches_of, _pad(x, size // 2))
    products = dy.reshape(-1, outputs).T @ patches.reshape(-1, math.prod(shape))
    return products.T.reshape(*shape, outputs)


_convolve_large.defvjp(_convolve_large_forward, _convolve_large_backward)


def max_pool(x: jax.Array, size: int = 2, padding: int = 0) -> jax.Array:
    """Max pooling of x [B, H, W, C] with stride 2, over windows of 2 or 3 pixels a side."""
    if not _takes_cpu_routes():
        return nn.max_pool(x, (size, size), (2, 2), [(padding, padding)] * 2)
    return _max_pool(x, size, padding, x.shape[1:3])


@partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _max_pool(x: jax.Array, size: int, padding: int, sides: tuple[int, ...]) -> jax.Array:
    return reduce(jnp.maximum, _windows(_pad(x, padding, -np.inf), size, 2))


def _max_pool_forward(
    x: jax.Array, size: int, padding: int, sides: tuple[int, ...]
) -> tuple[jax.Array, jax.Array]:
    def pool(image: jax.Array) -> tuple[jax.Array, jax.Array]:
        candidates = _windows(_pad(image[None], padding, -np.inf), size, 2)
        y = reduce(jnp.maximum, candidates)
        winner = jnp.zeros(y.shape, jnp.int8)
        for place in reversed(range(size * size)):  # The first of equals wins, as in PyTorch.
            winner = jnp.where(candidates[place] == y, place, winner)
        return y[0], winner[0]

    # A loop, or XLA would find the winners again for every pixel of the gradient.
    return jax.lax.map(pool, x)


def _max_pool_backward(
    size: int, padding: int, sides: tuple[int, ...], winner: jax.Array, dy: jax.Array
) -> tuple[jax.Array]:
    """Each pixel collects from the windows that it won, where XLA would scatter."""
    batch, rows, columns, channels = dy.shape

    def won(i: int, j: int) -> jax.Array:
        gradient = jnp.where(winner == i * size + j, dy, 0)
        return jnp.pad(gradient, ((0, 0), (i // 2, 1 - i // 2), (j // 2, 1 - j // 2), (0, 0)))

    def pixels(row_parity: int, column_parity: int) -> jax.Array:
        places = itertools.product(range(row_parity, size, 2), range(column_parity, size, 2))
        return reduce(jnp.add, itertools.starmap(won, places))

    dx = jnp.stack([jnp.stack([pixels(a, 0), pixels(a, 1)], axis=3) for a in (0, 1)], axis=2)
    dx = dx.reshape(batch, 2 * rows + 2, 2 * columns + 2, channels)
    return (dx[:, padding : padding + sides[0], padding : padding + sides[1]],)


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)
