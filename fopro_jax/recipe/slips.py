"""How files of one class come to be filed under another. Shapes are as in `likeness`."""

import numpy as np

from fopro_jax.recipe.streaming import by_rows

FIRST_RATE = 0.2
# The data of a class, and of all, must outweigh this many files.
_FILES_PER_CLASS, _FILES = 30, 5


def even_slips(rate: float, classes: int, labels: np.ndarray | None = None) -> np.ndarray:
    """P(label | true class) [C, C], if a slip goes to any other class alike; or these rows."""
    labels = np.arange(classes) if labels is None else labels
    table = np.full((len(labels), classes), rate / max(classes - 1, 1), np.float32)
    table[np.arange(len(labels)), labels] = 1 - rate if classes > 1 else 1
    return table


def fit_slips(candidates: np.ndarray, shares: np.ndarray, classes: int) -> np.ndarray:
    """P(label | each candidate) [N, k]: expected counts, shrunk towards even slips.

    candidates int[N, k] has each file's label first; shares [N, k] is its chance of each. A file is
    left out of its own counts, or a doubt about it would confirm itself.
    """
    pairs = candidates * classes + candidates[:, :1]
    counts = np.bincount(pairs.ravel(), shares.ravel(), classes**2).reshape(classes, classes)
    rate = (counts.sum() - np.trace(counts) + _FILES * FIRST_RATE) / (counts.sum() + _FILES)
    table = counts + _FILES_PER_CLASS * even_slips(rate, classes)
    totals = table.sum(axis=1)

    def without(own: np.ndarray, pair: np.ndarray, share: np.ndarray) -> np.ndarray:
        return ((table.take(pair) - share) / (totals.take(own) - share)).astype(np.float32)

    return by_rows(without, candidates, pairs, shares)
