"""Feature vectors at length one, where a zero vector stays zero, and at a bounded width."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def unit(vectors: jax.Array) -> jax.Array:
    """Scales the last axis in JAX, with a finite gradient at zero."""
    return vectors * jax.lax.rsqrt(jnp.sum(jnp.square(vectors), -1, keepdims=True) + 1e-12)


def unit_rows(rows: Any) -> Any:
    """The same by operators alone, so NumPy arrays stay in NumPy and nothing compiles."""
    return rows / ((rows * rows).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5


def is_nonzero(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows.any(axis=-1))


def fold_channels(features: Any, most: int) -> Any:
    """[B, D] -> [B, at most `most`]: sums under random signs, which keep distances on average.

    Stored models rest on these signs, so they come from the generator that NumPy never changes.
    """
    count, width = features.shape
    if width <= most:
        return features
    signs = np.random.RandomState(0).choice([-1, 1], width).astype(np.float32)
    padded = features.__array_namespace__().pad(features * signs, ((0, 0), (0, -width % most)))
    return padded.reshape(count, -1, most).sum(axis=1)
