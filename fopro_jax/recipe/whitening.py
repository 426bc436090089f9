"""Whitening in NumPy, for what is fitted once on shapes that differ from run to run."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from fopro_jax.recipe.threads import one_thread


def whitening_matrix(covariance: np.ndarray, ridge: float) -> np.ndarray:
    """W [D, D] with W W^T = (covariance + ridge I)^-1."""
    # Unit features round at 1e-7, so the floor keeps even identical images positive definite.
    damped = covariance + max(ridge, 1e-6) * np.eye(len(covariance), dtype=np.float32)
    with one_thread():
        factor = scipy.linalg.cholesky(damped, check_finite=False)
        return scipy.linalg.lapack.get_lapack_funcs("trtri", (factor,))(factor)[0]


def mean_variance(covariance: np.ndarray) -> float:
    return float(np.trace(covariance)) / len(covariance)


def encoder_scales(
    features: np.ndarray, widths: Sequence[int], acuity: Sequence[float]
) -> np.ndarray:
    """[D] factors that give each encoder the same variance, less if its acuity is low. [N, D]."""
    variances = np.split(features.var(axis=0), np.cumsum(widths)[:-1])
    shares = [(len(widths) * (part.sum() + 1e-4)) ** -0.5 for part in variances]
    return np.repeat(np.square(acuity) * shares, widths).astype(np.float32)
