"""Which files to ask about: the uncertain ones that stand for many others, and no two alike."""

import numpy as np

from fopro_jax.recipe.streaming import Features, read
from fopro_jax.vectors import unit_rows

_POOL = 1000


def worth_asking(rows: np.ndarray, scores: np.ndarray, features: Features, most: int) -> np.ndarray:
    """Up to `most` of the rows, the best first, by probabilities [N] and features [N, D].

    With doubts u = p (1 - p) and squared cosines K, a file is worth u_i sum_j K_ij u_j. Each
    one that is taken settles the others by its likeness to them: u <- u (1 - K_i).
    """
    doubts = scores * (1 - scores) + 1e-3
    pool = rows[np.argsort(-doubts[rows], kind="stable")[:_POOL]]
    if not len(pool):
        return pool
    points = read(features, pool)
    points = unit_rows(points - points.mean(axis=0))
    likeness, doubts = np.clip(points @ points.T, 0, 1) ** 2, doubts[pool].astype(np.float32)
    taken: list[int] = []
    for _ in range(min(most, len(pool))):
        worth = doubts * (likeness @ doubts)
        worth[taken] = -1
        taken.append(int(worth.argmax()))
        doubts *= 1 - likeness[taken[-1]]
    return pool[taken]
