"""Carries a user's answers over to similar files, by Gaussian process classification.

Shapes: N files, A of them answered, D channels.
"""

import numpy as np
import scipy.linalg
from scipy.special import expit

from fopro_jax.recipe.likeness import in_chunks

_MOST_ANSWERS, _STEPS = 2000, 15
_LIMIT = 10.0  # No evidence is so strong, in logits, that a few answers may not overturn it.
# Deviations of what answers may change: every logit alike, their slope, those of similar files,
# and an answered file's alone, since people drop files for reasons that no encoder sees.
_OFFSET, _SLOPE, _SIMILAR, _ALONE = 2.0, 0.3, 6.0, 2.5


def taught_logits(
    logits: np.ndarray, points: np.ndarray, answered: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """logits + f(points) at the posterior mode of f. [N], unit [N, D], int[A], bool[A] -> [N]."""
    stride = 1 + len(answered) // _MOST_ANSWERS
    answered, outcomes = answered[::stride], outcomes[::stride]
    prior = _LIMIT * np.tanh(logits / _LIMIT)

    def kernel(rows: slice | np.ndarray) -> np.ndarray:
        similar = np.expm1(points[rows] @ points[answered].T / 3) / np.expm1(1 / 3)
        slopes = np.outer(prior[rows], prior[answered])
        return _OFFSET**2 + _SLOPE**2 * slopes + _SIMILAR**2 * similar

    table, pull = kernel(answered) + _ALONE**2 * np.eye(len(answered)), np.zeros(len(answered))
    for _ in range(_STEPS):
        change = table @ pull
        chances = expit(prior[answered] + change)
        # A floor on the curvature damps Newton's steps, and leaves the mode where it is.
        curvature = np.maximum(chances * (1 - chances), 0.05)
        targets = change + (outcomes - chances) / curvature
        pull = scipy.linalg.solve(table + np.diag(1 / curvature), targets, assume_a="pos")
    return prior + in_chunks(lambda rows: kernel(rows) @ pull, len(logits))
