"""Carries a user's answers over to similar files, by Gaussian process classification.

Shapes: N files, A of them answered, D channels.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.special import expit

from fopro_jax.recipe.likeness import Space
from fopro_jax.recipe.streaming import chunk_size, kernel, on_device, padded, read
from fopro_jax.vectors import unit_rows

_MOST_ANSWERS, _STEPS = 2000, 15
_LIMIT = 10.0  # No evidence is so strong, in logits, that a few answers may not overturn it.
# Deviations of what answers may change: every logit alike, their slope, those of similar files,
# and an answered file's alone, since people drop files for reasons that no encoder sees.
_OFFSET, _SLOPE, _SIMILAR, _ALONE = 2.0, 0.3, 6.0, 2.5


def taught_logits(
    logits: np.ndarray, space: Space, answered: np.ndarray, outcomes: np.ndarray
) -> np.ndarray:
    """logits + f(files) at the posterior mode of f. [N], int[A], bool[A] -> [N]."""
    stride = 1 + len(answered) // _MOST_ANSWERS
    answered, outcomes = answered[::stride], outcomes[::stride]
    prior = _LIMIT * np.tanh(logits / _LIMIT)

    points = unit_rows((read(space.web.features, answered) - space.centre) * space.scales)
    slopes, pull = prior[answered], np.zeros(len(answered))
    table = _OFFSET**2 + _SLOPE**2 * np.outer(slopes, slopes) + _similar(points @ points.T)
    table += _ALONE**2 * np.eye(len(answered))
    for _ in range(_STEPS):
        change = table @ pull
        chances = expit(prior[answered] + change)
        # A floor on the curvature damps Newton's steps, and leaves the mode where it is.
        curvature = np.maximum(chances * (1 - chances), 0.05)
        targets = change + (outcomes - chances) / curvature
        pull = scipy.linalg.solve(table + np.diag(1 / curvature), targets, assume_a="pos")
    size = chunk_size(len(answered), 2 * _MOST_ANSWERS)
    constants = space.centre, space.scales, padded(points, size), padded(pull, size)
    from_similar = on_device(_pull_of_similar, constants, space.web.features)
    return prior + _OFFSET**2 * pull.sum() + _SLOPE**2 * prior * (slopes @ pull) + from_similar


def _similar(cosines: Any) -> Any:
    """The covariance of two files at these cosines, in NumPy or JAX."""
    return _SIMILAR**2 * cosines.__array_namespace__().expm1(cosines / 3) / np.expm1(1 / 3)


@kernel
def _pull_of_similar(constants: Any, chunk: jax.Array) -> jax.Array:
    centre, scales, points, pull = constants
    return _similar(unit_rows((chunk.astype(jnp.float32) - centre) * scales) @ points.T) @ pull
