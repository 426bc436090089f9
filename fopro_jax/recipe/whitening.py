"""Whitening in NumPy, for what is fitted once on shapes that differ from run to run."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from fopro_jax.recipe.threads import one_thread

SAMPLE = 32_768  # The files that a covariance is taken from. More would not outweigh its ridge.
_STRIPS = 5


def whitening_matrix(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """Upper triangular W [D, D] with W W^T = (covariance + ridge I)^-1."""
    # Unit features round at 1e-7, so the floor keeps even identical images positive definite.
    damped = covariance.copy()
    damped[np.diag_indices_from(damped)] += max(ridge, 1e-6)
    with one_thread():  # The transpose is the same matrix in LAPACK's order, so nothing is copied.
        factor = scipy.linalg.cholesky(damped.T, overwrite_a=True, check_finite=False)
        return scipy.linalg.lapack.get_lapack_funcs("trtri", (factor,))(factor, overwrite_c=1)[0]


def whitened_scatter(matrix: np.ndarray, ridge: float) -> float:
    """trace(W^T covariance W), the mean squared length after whitening, for this ridge's W."""
    return max(len(matrix) - ridge * float(np.square(matrix).sum(dtype=float)), 0)


def strips(triangle: np.ndarray) -> list[np.ndarray]:
    """An upper triangular matrix as strips of columns, without most of its zeros."""
    edges = np.linspace(0, len(triangle), _STRIPS + 1).astype(int)
    return [triangle[:end, start:end] for start, end in itertools.pairwise(edges)]


def project(rows: Any, strips: Sequence[Any]) -> Any:
    """rows [B, D] times the matrix of these `strips`, in NumPy or JAX."""
    return rows.__array_namespace__().hstack([rows[:, : len(one)] @ one for one in strips])


def mean_variance(covariance: np.ndarray) -> float:
    return float(np.trace(covariance)) / len(covariance)


def encoder_scales(
    features: np.ndarray, widths: Sequence[int], acuity: Sequence[float]
) -> np.ndarray:
    """[D] factors that give each encoder the same variance, less if its acuity is low. [N, D]."""
    variances = np.split(features.var(axis=0), np.cumsum(widths)[:-1])
    shares = [(len(widths) * (part.sum() + 1e-4)) ** -0.5 for part in variances]
    return np.repeat(np.square(acuity) * shares, widths).astype(np.float32)
