"""How like each class a web file is, by the other files alone.

Shapes: N files, D channels, C classes, k candidate classes for each file, m neighbours.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.recipe import neighbours
from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.kinship import Kin
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import (
    kernel,
    on_device,
    padded,
    read,
    sample,
    slices,
)
from fopro_jax.recipe.whitening import (
    SAMPLE,
    encoder_scales,
    mean_variance,
    project,
    strips,
    whitened_scatter,
    whitening_matrix,
)
from fopro_jax.vectors import unit_rows

_NEIGHBOURS, _RIDGE = 15, 2.0
_FEW_CLASSES = 64  # Up to here, a product with all is quicker than picking some out.


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
    """The web files after a whitening that has seen no label, no name and no photo.

    File i is the unit point z_i = (x_i - centre) projection / length_i. The points are never held:
    a sum of them, or a product with one, is taken among the features and projected once.

    Attributes:
        scales: [D], which weigh the encoders. They are part of `projection` [D, D].
        lengths: [N].
    """

    web: Rows
    centre: np.ndarray
    scales: np.ndarray
    projection: np.ndarray
    lengths: np.ndarray
    neighbours: neighbours.Neighbours

    @functools.cached_property
    def kin(self) -> Kin:
        return Kin(self.web)

    def class_sums(self, labels: np.ndarray, shares: np.ndarray, classes: int) -> np.ndarray:
        """[C, D]: sum_i share_ic z_i. labels and shares are [N, k]."""
        sums = streamed_sums(self.web.features, labels, shares, classes, self.centre, self.lengths)
        return sums @ self.projection

    def held_out_cosines(
        self, candidates: np.ndarray, shares: np.ndarray, classes: int
    ) -> np.ndarray:
        """cos(z_i, sum_{j != i} share_jc z_j). int[N, k], [N, k] -> [N, k].

        Every file is left out exactly, so there are no folds, and no seed changes the result.
        """
        sums = self.class_sums(candidates, shares, classes)
        constants = self.centre, sums @ self.projection.T, np.sum(sums**2, axis=1)
        return on_device(_held_out, constants, self.web.features, self.lengths, candidates, shares)


def fit_space(web: Rows) -> Space:
    """The rows that count give the whitening, and are the neighbours of all."""
    centre, scales, matrix, ridge = _fit_whitening(web)
    projection = scales[:, None] * matrix
    order = _search_order(web, centre, projection, whitened_scatter(matrix, ridge))
    lengths, size = np.zeros(len(web), np.float32), neighbours.tile_size(len(web))
    constants = jax.device_put((centre, strips(projection)))

    def tiles() -> Iterator[jax.Array]:
        for rows in (order[part] for part in slices(len(web), size)):
            points, found = _whiten(constants, padded(web.features[rows], size))
            lengths[rows] = np.asarray(found)[: len(rows)]
            yield points

    reach = neighbours.reach(len(web))
    nearest = neighbours.search_band(tiles(), order, web.counts, _NEIGHBOURS, reach)
    return Space(web, centre, scales, projection, lengths, nearest)


def _fit_whitening(web: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The centre [D], the encoders' scales [D], the whitening matrix [D, D] and its ridge."""
    some = read(web.features, sample(np.flatnonzero(web.counts), SAMPLE))
    scales, centre = encoder_scales(some, web.widths, web.acuity), some.mean(axis=0)
    some -= centre
    some *= scales
    covariance = some.T @ some / len(some)
    ridge = _RIDGE * mean_variance(covariance)
    return centre, scales, whitening_matrix(covariance, ridge), ridge


def at_candidates(rows: jax.Array, vectors: jax.Array, candidates: jax.Array) -> jax.Array:
    """x_i . v_c for each file's candidates. [B, D], [C, D], int[B, k] -> [B, k]."""
    if len(vectors) <= _FEW_CLASSES:
        return jnp.take_along_axis(rows @ vectors.T, candidates, axis=1)
    return jnp.sum(rows[:, None] * vectors[candidates], axis=2)


@kernel
def _held_out(
    constants: Any, chunk: jax.Array, lengths: jax.Array, candidates: jax.Array, shares: jax.Array
) -> jax.Array:
    centre, vectors, squares = constants
    # Left alone, XLA would convert and centre a row again for each of its candidates.
    rows = jax.lax.optimization_barrier(chunk - centre)
    products = at_candidates(rows, vectors, candidates) / lengths[:, None]
    without = squares[candidates] - 2 * shares * products + shares**2
    return (products - shares) / jnp.sqrt(jnp.maximum(without, 1e-3))


@kernel
def _whiten(constants: Any, chunk: jax.Array) -> tuple[jax.Array, jax.Array]:
    centre, projection = constants
    points = project(chunk - centre, projection)
    lengths = jnp.sqrt(jnp.sum(points**2, axis=1) + 1e-12)
    return points / lengths[:, None], lengths


def _search_order(
    web: Rows, centre: np.ndarray, projection: np.ndarray, square: float
) -> np.ndarray:
    """A file's neighbours lie near the same folder's mean as it does, wherever it was filed.

    `square` is the usual squared length of a whitened file: what it adds to its own folder's pull.
    """
    if neighbours.is_exact(len(web)):
        return np.arange(len(web))
    sums = streamed_sums(web.features, web.labels, web.counts, web.classes, centre) @ projection
    folders, own = unit_rows(sums), square / (np.linalg.norm(sums, axis=1) + 1e-6)
    constants = centre, folders @ projection.T, own
    cells = on_device(_nearest_folder, constants, web.features, web.labels)
    return neighbours.line_up(web.features, cells, folders)


@kernel
def _nearest_folder(constants: Any, chunk: jax.Array, labels: jax.Array) -> jax.Array:
    centre, folders, own = constants
    is_own = jnp.arange(len(folders)) == labels[:, None]
    return jnp.argmax((chunk - centre) @ folders.T - is_own * own, axis=1)
