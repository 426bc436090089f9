"""Each file's nearest others. Shapes are as in `likeness`, with T files in a tile."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse  # `cluster` and `spatial` load when first used, which only large sets do.

from fopro_jax.recipe.streaming import (
    Features,
    Selection,
    by_rows,
    chunk_size,
    kernel,
    padded,
    products_with,
    read,
    sample,
    slices,
)

# A tile meets at least `_REACH` others on either side. Up to `_EXACT` files, it meets them all.
_TILE, _REACH, _EXACT = 512, 4, 8192
_DIRECTION_SAMPLE = 512


class Neighbours(NamedTuple):
    rows: np.ndarray  # int[N, m]
    weights: np.ndarray  # [N, m], which sum to at most 1

    def among(self, groups: np.ndarray) -> "Neighbours":
        """Only those in the same group count. int[N]."""

        def kept(rows: np.ndarray, weights: np.ndarray, own: np.ndarray) -> np.ndarray:
            return weights * (groups[rows] == own[:, None])

        return self._replace(weights=by_rows(kept, *self, groups))

    def matrix(self) -> scipy.sparse.csr_array:
        """[N, N], with the weight of file j for file i at (i, j)."""
        count, most = self.rows.shape
        starts = np.arange(0, count * most + 1, most, dtype=self.rows.dtype)
        entries = self.weights.ravel(), self.rows.ravel(), starts
        return scipy.sparse.csr_array(entries, shape=(count, count))

    def average(self, values: np.ndarray, default: np.ndarray) -> np.ndarray:
        """[N, ...] -> [N, ...]. `default` stands in for the weight that is missing."""
        missing = 1 - np.einsum("nm->n", self.weights)
        return self.matrix() @ values + (missing * default.T).T

    def votes(self, choices: np.ndarray, shares: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[N, k]: the weight of the neighbours that choose each candidate. int[N], [N]."""

        def count(rows: np.ndarray, weights: np.ndarray, own: np.ndarray) -> np.ndarray:
            own, found = own.T.copy(), np.zeros(own.T.shape, np.float32)
            for choice, weight in zip(choices[rows.T], weights.T * shares[rows.T], strict=True):
                found += (own == choice) * weight
            return found.T.copy()

        return by_rows(count, *self, candidates)


def tile_size(count: int) -> int:
    return chunk_size(count, _TILE)


def is_exact(count: int) -> bool:
    return count <= _EXACT


def reach(count: int) -> int:
    """How many tiles on either side of its own a file is compared with."""
    return max(_REACH, _EXACT**2 // (_TILE * max(count, 1)))


def find_neighbours(points: np.ndarray, counts: np.ndarray, most: int) -> Neighbours:
    """Each point's nearest others that count, weighted by squared cosine. Unit [N, D], bool[N]."""
    size = tile_size(len(points))
    tiles = (padded(points[rows], size) for rows in slices(len(points), size))
    return search_band(tiles, np.arange(len(points)), counts, most, reach=len(points))


def search_band(
    tiles: Iterable[Any], order: np.ndarray, counts: np.ndarray, most: int, reach: int
) -> Neighbours:
    """The same among those up to `reach` tiles away, so that the cost is linear in N.

    `tiles` are the unit points in this `order` int[N], [T, D] at a time and padded.
    """
    size = tile_size(len(order))
    length = len(order) + -len(order) % size
    places, cosines = np.zeros((length, most), np.int32), np.zeros((length, most), np.float32)
    counted = padded(counts[order], length)

    def keep_nearest(own: slice, theirs: slice, found: tuple[jax.Array, jax.Array]) -> None:
        values = np.hstack([cosines[own], found[0]])
        where = np.hstack([places[own], theirs.start + np.asarray(found[1])])
        nearest = np.argsort(-values, axis=1)[:, :most]
        cosines[own], places[own] = (np.take_along_axis(x, nearest, 1) for x in (values, where))

    band: collections.deque[tuple[slice, jax.Array]] = collections.deque(maxlen=reach + 1)
    for own, tile in zip(slices(length, size), map(jax.device_put, tiles), strict=True):
        band.append((own, tile))
        pairs = [
            (theirs, _nearest(tile, other, counted[own], counted[theirs], theirs == own, most))
            for theirs, other in band
        ]
        for theirs, (forwards, backwards) in pairs:
            keep_nearest(own, theirs, forwards)
            if theirs != own:
                keep_nearest(theirs, own, backwards)

    back = np.argsort(order)
    weights = np.square(cosines[back])
    weights /= weights.sum(axis=1, keepdims=True) + 1e-3
    return Neighbours(padded(order.astype(np.int32), length)[places[back]], weights)


def _nearest_both_ways(
    own: jax.Array,
    theirs: jax.Array,
    own_counts: jax.Array,
    their_counts: jax.Array,
    is_same: jax.Array,
    most: int,
) -> Any:
    table = jnp.where(is_same & jnp.eye(len(own), dtype=bool), 0, own @ theirs.T)
    return jax.lax.top_k(table * their_counts, most), jax.lax.top_k(table.T * own_counts, most)


_nearest = kernel(_nearest_both_ways, static_argnums=5)


def line_up(features: Features, cells: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """int[N]: an order in which like files stand close, if file i is nearest to `cells[i]`.

    Cells follow the leaves of a tree over their unit `centres` [C, D], which puts look-alike
    classes side by side. A cell that is longer than the reach is halved until it is not.
    """
    leaves = np.zeros(1, int)
    if len(centres) > 1:
        distances = scipy.spatial.distance.squareform(1 - centres @ centres.T, checks=False)
        tree = scipy.cluster.hierarchy.linkage(np.maximum(distances, 0), "average")
        leaves = scipy.cluster.hierarchy.leaves_list(tree)
    by_cell = np.argsort(cells, kind="stable")
    members = np.split(by_cell, np.cumsum(np.bincount(cells, minlength=len(centres)))[:-1])
    longest = _TILE * reach(len(cells))
    return np.concatenate([_halved(features, members[cell], longest) for cell in leaves])


def _halved(features: Features, rows: np.ndarray, longest: int) -> np.ndarray:
    """The rows, with those on one side of their widest direction before those on the other."""
    if len(rows) <= longest:
        return rows
    some = read(features, sample(rows, _DIRECTION_SAMPLE))
    some, direction = some - some.mean(axis=0), some[0]
    for _ in range(4):
        direction = some.T @ (some @ direction) / len(some)
        direction /= np.linalg.norm(direction) + 1e-12
    ranks = np.argsort(products_with(Selection(features, rows), direction), kind="stable")
    halves = np.array_split(rows[ranks], 2)
    return np.concatenate([_halved(features, np.sort(half), longest) for half in halves])
