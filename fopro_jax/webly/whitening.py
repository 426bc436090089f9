"""Class means and whitening in closed form, for the default recipe.

These run once between two stages, in NumPy, which spares a compilation for each new shape.
Shapes: N images, C classes, D feature channels. Features have unit length.
"""

from typing import NamedTuple

import numpy as np

from fopro_jax.recipe.covariance import mean_variance, whitening_matrix
from fopro_jax.vectors import unit_rows

FOLDS = 5
_TINY = 1e-6


class Moments(NamedTuple):
    """Weighted sums over images, from which a part of the images can be taken away again."""

    counts: np.ndarray  # [C]
    sums: np.ndarray  # [C, D]
    squares: np.ndarray  # [D, D]

    @classmethod
    def of(cls, features: np.ndarray, shares: np.ndarray) -> "Moments":
        """`shares` [N, C] says how much each image counts towards each class."""
        scaled = features * np.sqrt(shares.sum(axis=1, keepdims=True))
        return cls(shares.sum(axis=0), shares.T @ features, scaled.T @ scaled)

    def without(self, part: "Moments") -> "Moments":
        return Moments(*(whole - less for whole, less in zip(self, part, strict=True)))

    def means(self) -> np.ndarray:
        """[C, D]. An empty class lies at the centre, like nothing in particular."""
        centre = self.sums.sum(axis=0) / max(self.counts.sum(), _TINY)
        counts = self.counts[:, None]
        return np.where(counts > _TINY, self.sums / np.maximum(counts, _TINY), centre)

    def covariance(self) -> np.ndarray:
        """[D, D], within the classes."""
        return (self.squares - self.sums.T @ self.means()) / max(self.counts.sum(), _TINY)


def add_moments(parts: list[Moments]) -> Moments:
    return Moments(*(np.sum(fields, axis=0) for fields in zip(*parts, strict=True)))


def stratified_folds(labels: np.ndarray, seed: int) -> np.ndarray:
    """int[N], spreading each class evenly over FOLDS."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    folds = np.empty(len(labels), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % FOLDS
    return folds


def held_out_similarities(
    features: np.ndarray, shares: np.ndarray, folds: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cosine to each prototype [N, C], and its distance from the centre [N].

    Both the prototypes and the whitening come from the other folds. Leaving an image out of its
    prototype alone is not enough: the whitening would still pull junk towards its folder.
    """
    members = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
    parts = [Moments.of(features[rows], shares[rows]) for rows in members]
    whole = add_moments(parts)
    similarities, distances = np.zeros(shares.shape, np.float32), np.zeros(len(shares), np.float32)
    for rows, part in zip(members, parts, strict=True):
        others = whole.without(part)
        means, covariance = others.means(), others.covariance()
        centre, matrix = (
            means.mean(axis=0),
            whitening_matrix(covariance, ridge * mean_variance(covariance)),
        )
        whitened = (features[rows] - centre) @ matrix
        similarities[rows] = unit_rows(whitened) @ unit_rows((means - centre) @ matrix).T
        distances[rows] = np.linalg.norm(whitened, axis=1)
    return similarities, distances


def typicality(similarities: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """[N] in standard deviations: high for an image near some prototype and among the others."""

    def standard(values: np.ndarray) -> np.ndarray:
        return (values - values.mean()) / (values.std() + _TINY)

    return standard(standard(similarities.max(axis=1)) - standard(np.log(distances + _TINY)))
