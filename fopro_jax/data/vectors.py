"""Feature vectors at length one. A zero vector stays zero."""

from typing import Any

import jax
import jax.numpy as jnp


def unit(vectors: jax.Array) -> jax.Array:
    """Scales the last axis in JAX, with a finite gradient at zero."""
    return vectors * jax.lax.rsqrt(jnp.sum(jnp.square(vectors), -1, keepdims=True) + 1e-12)


def unit_rows(rows: Any) -> Any:
    """The same by operators alone, so NumPy arrays stay in NumPy and nothing compiles."""
    return rows / ((rows * rows).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5
