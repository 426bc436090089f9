"""How like each class a web file is, by the other files alone.

Shapes: N files, D channels, C classes, k candidate classes for each file, m neighbours.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fopro_jax.recipe.by_class import class_sums

_CHUNK, _LEAF = 4096, 8192


def at_candidates(features: np.ndarray, vectors: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """x_i . v_c for each file's candidates. [N, D], [C, D], int[N, k] -> [N, k]."""
    return in_chunks(
        lambda rows: np.take_along_axis(features[rows] @ vectors.T, candidates[rows], axis=1),
        len(features),
    )


def in_chunks(compute: Callable[[slice], np.ndarray], count: int) -> np.ndarray:
    starts = range(0, max(count, 1), _CHUNK)
    return np.concatenate([compute(slice(start, start + _CHUNK)) for start in starts])


def held_out_cosines(
    points: np.ndarray, candidates: np.ndarray, shares: np.ndarray, classes: int
) -> np.ndarray:
    """cos(z_i, sum_{j != i} share_jc z_j). Unit points [N, D], int[N, k], [N, k] -> [N, k].

    Every file is left out exactly, so there are no folds, and no seed changes the result.
    """
    sums = class_sums(points, candidates, shares, classes)
    products, squares = at_candidates(points, sums, candidates), np.sum(sums**2, axis=1)
    lengths = squares[candidates] - 2 * shares * products + shares**2
    return (products - shares) / np.sqrt(np.maximum(lengths, 1e-3))


class Neighbours(NamedTuple):
    rows: np.ndarray  # int[N, m]
    weights: np.ndarray  # [N, m], which sum to at most 1

    def among(self, groups: np.ndarray) -> "Neighbours":
        """Only those in the same group count. int[N]."""
        return self._replace(weights=self.weights * (groups[self.rows] == groups[:, None]))

    def average(self, values: np.ndarray, default: np.ndarray) -> np.ndarray:
        """[N, ...] -> [N, ...]. `default` stands in for the weight that is missing."""
        return default + np.einsum(
            "nm,nm...->n...", self.weights, values[self.rows] - default[:, None]
        )

    def votes(self, choices: np.ndarray, shares: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[N, k]: the weight of the neighbours that choose each candidate. int[N], [N]."""
        is_chosen = choices[self.rows][:, None] == candidates[:, :, None]
        return np.einsum("nkm,nm->nk", is_chosen, self.weights * shares[self.rows])


def find_neighbours(points: np.ndarray, counts: np.ndarray, most: int) -> Neighbours:
    """Each point's nearest others that count, weighted by squared cosine. [N, D], bool[N].

    A large set is halved along its widest direction until the parts are small, so that the cost
    grows as N log N.
    """
    rows = np.zeros((len(points), most), int)
    cosines, parts = np.zeros(rows.shape, np.float32), [np.arange(len(points))]
    while parts:
        part = parts.pop()
        if len(part) > _LEAF:
            sample = points[part[:: len(part) // 1024]]
            sample, direction = sample - sample.mean(axis=0), sample[0]
            for _ in range(4):
                direction = sample.T @ (sample @ direction) / len(sample)
                direction /= np.linalg.norm(direction) + 1e-12
            parts += np.array_split(part[np.argsort(points[part] @ direction, kind="stable")], 2)
        elif found := min(most, len(part)):
            own = points[part]
            table = own @ own.T * counts[part]
            np.fill_diagonal(table, 0)
            nearest = np.argpartition(table, -found, axis=1)[:, -found:]
            rows[part, :found] = part[nearest]
            cosines[part, :found] = np.take_along_axis(table, nearest, axis=1)
    weights = np.square(np.maximum(cosines, 0))
    return Neighbours(rows, weights / (weights.sum(axis=1, keepdims=True) + 1e-3))
