"""Sums and ranks within classes. Shapes: N rows, C classes, D channels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from fopro_jax.recipe.streaming import Features, chunk_size, kernel, padded, slices

_FELT = 1e-6  # Most of a row's shares are next to nothing.


def class_sums(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int
) -> np.ndarray:
    """[C, D]: sum_i w_i x_i by class. [N, D], int[N], [N]."""
    entries = weights.astype(np.float32), (labels, np.arange(len(labels)))
    return scipy.sparse.csr_array(entries, shape=(classes, len(labels))) @ features


def streamed_sums(
    features: Features,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
    centre: np.ndarray | None = None,
) -> np.ndarray:
    """`class_sums` of x_i - centre, for features of any size. Labels and weights may be [N, k]."""
    size, width = chunk_size(len(features)), features.shape[1]
    if labels.ndim == 1:
        labels, weights = labels[:, None], weights[:, None]
    sums = jax.device_put(np.zeros((classes, width), np.float32))
    origin = jax.device_put(np.zeros(width, np.float32) if centre is None else centre)
    for part in slices(len(features), size):
        sizes = abs(1.0 * weights[part])
        felt = rows, _ = np.nonzero(sizes > _FELT * sizes.max(initial=0))
        entries = rows, labels[part][felt].astype(np.int32), weights[part][felt].astype(np.float32)
        chunk = jax.device_put(padded(features[part], size))
        sums.block_until_ready()  # Or chunks would be read faster than they are let go.
        for some in slices(len(rows), size):
            sums = _add(sums, chunk, origin, *(padded(column[some], size) for column in entries))
    return np.asarray(sums)


@functools.partial(kernel, donate_argnums=0)
def _add(
    sums: jax.Array,
    chunk: jax.Array,
    centre: jax.Array,
    rows: jax.Array,
    labels: jax.Array,
    shares: jax.Array,
) -> jax.Array:
    return sums.at[labels].add(shares[:, None] * (chunk[rows].astype(jnp.float32) - centre))


def ranks_in_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """int[N]: 0 for the lowest value of each class, 1 for the next, and so on."""
    order, sizes = np.lexsort((values, labels)), np.bincount(labels)
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return ranks
