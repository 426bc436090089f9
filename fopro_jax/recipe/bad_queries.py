"""Finds a bad query: files that agree with each other, and even with the name, but are not it.

Rodents in `mouse/` are far less like the trusted photos than the folder's best files are. So are
shorts that are worn, when the photos show them laid flat. But people in clothes stand in the
other folders too, and nothing like a rodent does. Shapes are as in `likeness`.
"""

import numpy as np

from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.likeness import Space

_BEST_SHARE = 0.3
# How far a bad query falls short in likeness to the photos, and in kinship: each as a share of what
# sets a class's best files apart from all others.
_UNLIKE, _FOREIGN = 0.6, 0.65
_FEWEST, _HOPS, _CLEAR = 8, 10, 3.5


def foreign_logits(
    space: Space,
    shown: np.ndarray,
    likeness: np.ndarray,
    unrelated: float,
    is_junk: np.ndarray,
) -> np.ndarray:
    """[N]: the log odds that each file is part of a bad query.

    Args:
        shown: int[N], each file's likeliest class.
        likeness: [N], its cosine with that class's trusted photos, or NaN.
        unrelated: That cosine for any file and any class, on average.
        is_junk: bool[N], as far as is known. Junk is nobody's kin.
    """
    counts, alike = space.web.counts, space.neighbours.among(shown)
    weights, totals = alike.matrix(), 0.1 + alike.weights.sum(axis=1)

    def smoothed(values: np.ndarray) -> np.ndarray:
        """A look is judged as a whole, and a file with no look of its own alone."""
        for _ in range(_HOPS):
            values = (0.1 * values + weights @ values) / totals
        return values

    has_photos, alone = ~np.isnan(likeness), np.nan_to_num(likeness)
    likeness = smoothed(alone)
    sizes = np.bincount(shown, counts)[shown]
    ranks = ranks_in_class(np.where(counts, -likeness, np.inf), shown)
    is_best, is_judged = ranks < _BEST_SHARE * sizes, has_photos & (sizes >= _FEWEST)
    if not is_judged.any() or len(np.unique(shown[counts & ~is_junk])) < 2:
        return np.full(len(shown), -np.inf)

    def level(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        means = np.bincount(shown, values * chosen) / np.maximum(np.bincount(shown, chosen), 1)
        return means[shown]

    # Photos that set little apart, as a single one often does, would make every gap look wide.
    noise = np.std((alone - likeness)[is_judged]) + 1e-3
    signal = max(np.median(level(likeness, is_best)[is_judged]) - unrelated, _CLEAR * noise)
    unlike = (level(likeness, is_best) - likeness) / signal
    kin, is_asked = np.zeros((2, len(shown)), np.float32)
    kin[space.kin.asked], is_asked[space.kin.asked] = space.kin.nearness(shown, is_junk), 1
    heard = smoothed(is_asked)
    kin, is_heard = smoothed(kin) / np.maximum(heard, 1e-6), heard > 1e-6
    foreign = is_heard * (level(kin, is_best & is_heard) - kin) / signal
    return np.where(is_judged, 8 * (np.minimum(unlike / _UNLIKE, foreign / _FOREIGN) - 1), -np.inf)
