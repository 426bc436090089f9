"""One ridge regression on the web files, whose predictions leave each file out in closed form.

Shapes: N files, D channels, m columns of targets, k of them listed for each file, S more rows.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.constants import FEW, RIDGE
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import Features, kernel, on_device, products, read, sample

_SAMPLE = 32_768  # The files that the covariance is taken from. More would not outweigh its ridge.


class Solution(NamedTuple):
    """A whitened file z has the prediction z weights + means."""

    weights: np.ndarray  # [D, m]
    means: np.ndarray  # [m]


@dataclasses.dataclass(frozen=True, eq=False)
class Regression:
    """File i is z_i = (x_i - centre) projection. The z_i are never held, only |z_i|^2.

    Attributes:
        weights: [N], which sum to 1.
        projection: [D, D], upper triangular.
    """

    features: Features
    weights: np.ndarray
    centre: np.ndarray
    projection: np.ndarray
    squares: np.ndarray

    @property
    def leverages(self) -> np.ndarray:
        return np.minimum(self.weights * self.squares, 0.999)

    def solve(self, columns: np.ndarray, targets: np.ndarray, count: int) -> Solution:
        """Eq 2: W = sum_i w_i z_i t_i^T. int[N, k], [N, k], m."""
        weighted = self.weights[:, None] * targets
        sums = streamed_sums(self.features, columns, weighted, count, self.centre)
        means = np.bincount(columns.ravel(), weighted.ravel(), count).astype(np.float32)
        return Solution((sums @ self.projection).T, means)

    def held_out(self, solution: Solution, columns: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Eq 2 without each file: (z_i W - h_i (t_i - means)) / (1 - h_i). -> [N, k]."""
        vectors, leverages = (self.projection @ solution.weights).T, self.leverages[:, None]
        fitted = products(self.features, vectors, columns, self.centre)
        return (fitted - leverages * (targets - solution.means[columns])) / (1 - leverages)

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """[N]: each file's value, as the other files predict it."""
        columns, targets = np.zeros((len(values), 1), int), values[:, None].astype(np.float32)
        solution = self.solve(columns, targets, 1)
        return self.held_out(solution, columns, targets)[:, 0] + solution.means


def fit_regression(web: Rows, photos: np.ndarray) -> Regression:
    """Eq 1. Folders count alike. With no web files, the `photos` [S, D] give centre and scales."""
    counts, width = web.teaches, photos.shape[1]
    weights = counts / (np.bincount(web.labels, counts)[web.labels] + FEW)
    weights = (weights / max(weights.sum(), 1e-9)).astype(np.float32)
    if counts.any():
        centre = streamed_sums(web.features, 0 * web.labels, weights, 1)[0]
        rows = sample(np.flatnonzero(counts), _SAMPLE)
        some, shares = read(web.features, rows), weights[rows] / weights[rows].sum()
    else:
        some, shares = photos.copy(), np.full(len(photos), 1 / max(len(photos), 1), np.float32)
        centre = shares @ photos
    some -= centre
    some *= np.sqrt(shares)[:, None]
    variances = np.add.reduceat(np.einsum("nd,nd->d", some, some), np.cumsum((0, *web.widths[:-1])))
    scales = np.repeat((len(web.widths) * (variances + 1e-4)) ** -0.5, web.widths)
    some *= scales * counts.any()
    projection = scales[:, None] * whitening(some.T @ some, RIDGE / width)
    squares = on_device(_squares, (centre, projection), web.features)
    return Regression(web.features, weights, centre, projection, squares)


def whitening(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Upper triangular P [D, D] with P P^T = (covariance + ridge I)^-1."""
    factor = scipy.linalg.cholesky(covariance + ridge * np.eye(len(covariance), dtype="f"))
    return scipy.linalg.lapack.strtri(factor)[0]


def update(points: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Eq 3: Z^T (Z Z^T + diag(1 / weights))^-1 R, which more rows add to W. [S, D], [S, m], [S]."""
    roots = np.sqrt(weights, dtype=np.float32)[:, None]
    rows, residuals = roots * points, roots * residuals.astype(np.float32)
    if len(rows) > rows.shape[1]:  # The same by the smaller system.
        return np.linalg.solve(rows.T @ rows + np.eye(rows.shape[1], dtype="f"), rows.T @ residuals)
    return rows.T @ np.linalg.solve(rows @ rows.T + np.eye(len(rows), dtype="f"), residuals)


@kernel
def _squares(constants: Any, chunk: jax.Array) -> jax.Array:
    centre, projection = constants
    return jnp.sum(jnp.square((chunk - centre) @ projection), axis=1)
