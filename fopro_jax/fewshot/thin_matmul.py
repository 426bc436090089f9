"""A matrix product whose weight gradient never has to be stored."""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import CustomVJPPrimal

_MOST_UNROLLED_ROWS = 10


def _product(x: jax.Array, weights: jax.Array, transpose: bool) -> jax.Array:
    if jax.default_backend() == "cpu" and len(x) <= _MOST_UNROLLED_ROWS:
        # A matrix-vector product reads the weights in order, where a matrix product repacks them.
        return jnp.stack([weights @ row if transpose else row @ weights for row in x])
    return jnp.einsum("ri,oi->ro" if transpose else "ri,io->ro", x, weights)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def thin_matmul(x: jax.Array, weights: jax.Array, transpose: bool = False) -> jax.Array:
    """`x @ weights`, or `x @ weights.T`, for an `x` of few rows.

    An AFR step is bound by memory traffic. Here the weight gradient is a sum of outer products,
    one per row, which XLA fuses into the optimiser's update; it cannot fuse a matrix product.
    """
    return _product(x, weights, transpose)


def _forward(
    x: CustomVJPPrimal, weights: CustomVJPPrimal, transpose: bool
) -> tuple[jax.Array, tuple[jax.Array, jax.Array | None]]:
    y = _product(x.value, weights.value, transpose)
    return y, (x.value, weights.value if x.perturbed else None)


def _backward(
    transpose: bool, saved: tuple[jax.Array, jax.Array | None], dy: jax.Array
) -> tuple[jax.Array | None, jax.Array]:
    x, weights = saved
    dx = None if weights is None else _product(dy, weights, not transpose)
    if len(x) > _MOST_UNROLLED_ROWS:
        return dx, dy.T @ x if transpose else x.T @ dy
    # Depending on dx puts the update after the last read of the weights, so XLA need not copy them.
    x = x if dx is None else x + 0 * dx
    left, right = jax.lax.optimization_barrier((dy, x) if transpose else (x, dy))
    outer_products = (a[:, None] * b for a, b in zip(left, right, strict=True))
    return dx, functools.reduce(jnp.add, outer_products)


thin_matmul.defvjp(_forward, _backward, symbolic_zeros=True)
