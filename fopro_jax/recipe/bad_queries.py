"""Finds a bad query: files that agree with each other, and even with the name, but are not it.

Rodents in `mouse/` are far less like the trusted photos than the folder's best files are. So are
shorts that are worn, when the photos show them laid flat. But people in clothes stand in the
other folders too, and nothing like a rodent does. Shapes are as in `likeness`.
"""

import numpy as np

from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.likeness import Neighbours, in_chunks

_BEST_SHARE, _KIN, _KIN_SAMPLE = 0.3, 20, 4096
# How far a bad query falls short in likeness to the photos, and in kinship: each as a share of what
# sets a class's best files apart from all others.
_UNLIKE, _FOREIGN = 0.6, 0.65
_FEWEST, _HOPS, _CLEAR = 8, 10, 3.5


def foreign_logits(
    features: np.ndarray,
    shown: np.ndarray,
    likeness: np.ndarray,
    unrelated: float,
    counts: np.ndarray,
    is_junk: np.ndarray,
    neighbours: Neighbours,
) -> np.ndarray:
    """[N]: the log odds that each file is part of a bad query.

    Args:
        features: [N, D], of unit length.
        shown: int[N], each file's likeliest class.
        likeness: [N], its cosine with that class's trusted photos, or NaN.
        unrelated: That cosine for any file and any class, on average.
        counts: bool[N], the files to go by.
        is_junk: bool[N], as far as is known. Junk is nobody's kin.
    """
    weights = neighbours.among(shown).weights

    def smoothed(values: np.ndarray) -> np.ndarray:
        """A look is judged as a whole, and a file with no look of its own alone."""
        totals = 0.1 + weights.sum(axis=1)
        for _ in range(_HOPS):
            values = (0.1 * values + np.sum(weights * values[neighbours.rows], axis=1)) / totals
        return values

    has_photos, alone = ~np.isnan(likeness), np.nan_to_num(likeness)
    likeness = smoothed(alone)
    sizes = np.bincount(shown, counts)[shown]
    ranks = ranks_in_class(np.where(counts, -likeness, np.inf), shown)
    is_best, is_judged = ranks < _BEST_SHARE * sizes, has_photos & (sizes >= _FEWEST)
    if not is_judged.any() or len(np.unique(shown[counts & ~is_junk])) < 2:
        return np.full(len(shown), -np.inf)

    def level(values: np.ndarray) -> np.ndarray:
        return (np.bincount(shown, values * is_best) / np.maximum(np.bincount(shown, is_best), 1))[
            shown
        ]

    # Photos that set little apart, as a single one often does, would make every gap look wide.
    noise = np.std((alone - likeness)[is_judged]) + 1e-3
    signal = max(np.median(level(likeness)[is_judged]) - unrelated, _CLEAR * noise)
    unlike = (level(likeness) - likeness) / signal
    kin = smoothed(kinship(features, shown, counts & ~is_junk))
    foreign = (level(kin) - kin) / signal
    return np.where(is_judged, 8 * (np.minimum(unlike / _UNLIKE, foreign / _FOREIGN) - 1), -np.inf)


def kinship(features: np.ndarray, shown: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[N]: each file's mean cosine with the nearest files of other classes."""
    others = np.flatnonzero(counts)
    others = others[:: 1 + len(others) // _KIN_SAMPLE]
    count = np.clip(len(others) - np.bincount(shown[others]).max(), 1, _KIN)

    def nearest(rows: slice) -> np.ndarray:
        cosines = features[rows] @ features[others].T
        cosines[shown[rows, None] == shown[others]] = -1
        return np.partition(cosines, -count, axis=1)[:, -count:].mean(axis=1)

    return in_chunks(nearest, len(features))
