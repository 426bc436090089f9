"""Carries a user's answers over to similar files, by Gaussian process classification."""

import numpy as np
import scipy.linalg
from scipy.special import expit

from fopro_jax.recipe.likeness import in_chunks

_MOST_ANSWERS, _STEPS = 2000, 12
_LIMIT = 6.0
# Deviations, in logits, of what answers may change: all files, the slope, and similar files.
_OFFSET, _SLOPE, _LOCAL, _REACH = 1.0, 0.3, 8.0, 3.0


def taught_logits(
    logits: np.ndarray, points: np.ndarray, answered: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """logits + f(points) at the posterior mode of f. [N], unit [N, D], int[A], bool[A] -> [N]."""
    stride = 1 + len(answered) // _MOST_ANSWERS
    answered, outcomes = answered[::stride], outcomes[::stride]
    # No evidence is so strong that a few answers may not overturn it.
    prior = _LIMIT * np.tanh(logits / _LIMIT)

    def kernel(rows: slice | np.ndarray) -> np.ndarray:
        local = np.exp((points[rows] @ points[answered].T - 1) / _REACH)
        return _OFFSET**2 + _SLOPE**2 * np.outer(prior[rows], prior[answered]) + _LOCAL**2 * local

    table, pull = kernel(answered), np.zeros(len(answered))
    for _ in range(_STEPS):
        change = table @ pull
        chances = expit(prior[answered] + change)
        # A floor on the curvature damps Newton's steps, and leaves the mode where it is.
        curvature = np.maximum(chances * (1 - chances), 0.05)
        targets = change + (outcomes - chances) / curvature
        pull = scipy.linalg.solve(table + np.diag(1 / curvature), targets, assume_a="pos")
    return prior + in_chunks(lambda rows: kernel(rows) @ pull, len(logits))
