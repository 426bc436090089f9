"""Sums and ranks within classes. Shapes: N rows, C classes, D channels."""

import numpy as np
import scipy.sparse


def class_sums(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int
) -> np.ndarray:
    """[C, D]: sum_i w_i x_i by class. labels and weights are [N], or [N, k] to share a row out."""
    rows = np.repeat(np.arange(len(features)), labels.size // max(len(features), 1))
    felt = np.flatnonzero(weights > 1e-6)  # Most of a row's shares are next to nothing.
    entries = (weights.ravel()[felt].astype(np.float32), (labels.ravel()[felt], rows[felt]))
    return scipy.sparse.csr_array(entries, shape=(classes, len(features))) @ features


def ranks_in_class(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """int[N]: 0 for the lowest value of each class, 1 for the next, and so on."""
    order = np.lexsort((values, labels))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return ranks
