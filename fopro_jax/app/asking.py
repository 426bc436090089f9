"""Which files to ask about: those whose verdicts are likeliest to be wrong."""

import numpy as np
from scipy.special import logit

from fopro_jax.data.roster import draw_per_class
from fopro_jax.recipe.streaming import Features, read
from fopro_jax.vectors import unit_rows

_POOL, _COMPARED, _NEIGHBOURS = 1000, 1500, 3
_COSINE_PER_NAT = 1 / 30
_ALIKE = 0.9  # One answer settles two files with this cosine.


def worth_asking(
    rows: np.ndarray,
    scores: np.ndarray,
    given: np.ndarray,
    labels: np.ndarray,
    features: Features,
    most: int,
) -> np.ndarray:
    """Up to `most` of the rows, the best first. All [N]: `labels` are the verdicts, or OUTLIER.

    The recipe has had its say in the `scores`, so the nearest neighbours give a second opinion:
    a kept file is suspect if others lie nearer than its class does, and a flagged one if not.
    """
    signs = np.where(labels == given, 1, -1)
    doubts = signs * logit(np.clip(1 - scores, 0.01, 0.99))
    pool = rows[np.argsort(-doubts[rows], kind="stable")[:_POOL]]
    if not len(pool):
        return pool
    each = max(_COMPARED // (given.max() + 2), _NEIGHBOURS)
    known = np.append(pool, np.setdiff1d(draw_per_class(labels, each, 0), pool))
    points = read(features, known)
    points = unit_rows(points - points.mean(axis=0))
    likeness, is_own = points[: len(pool)] @ points.T, labels[known] == given[pool, None]
    np.fill_diagonal(likeness, -1)

    def nearest(among: np.ndarray) -> np.ndarray:
        count = min(_NEIGHBOURS, len(known))
        return np.partition(np.where(among, likeness, -1), -count)[:, -count:].mean(axis=1)

    worth = signs[pool] * (nearest(~is_own) - nearest(is_own)) + _COSINE_PER_NAT * doubts[pool]
    taken: list[int] = []
    for _ in range(min(most, len(pool))):
        taken.append(best := int(worth.argmax()))
        worth -= 4 * (likeness[best, : len(pool)] > _ALIKE)
        worth[best] = -np.inf
    return pool[taken]
