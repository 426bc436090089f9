"""Whether a file shows any class at all.

Each measure, such as the cosine with the class's name, is about normal over the files that truly
show a class. A file of no class falls short of that by anything from a little to very much.
Shapes: N files, M measures, V ways of adding measures up.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from fopro_jax.recipe.by_class import class_sums, ranks_in_class
from fopro_jax.recipe.streaming import by_rows

# In deviations: how far short a file of no class falls, and how low a whole class may lie.
_NEAREST, _FARTHEST, _LOWEST_CLASS = 2.0, 10.0, 2.5
_ODD_SHARE = 0.05  # Of right files, which spread twice as wide.
# The mean and deviation that a standard normal seems to have under `core_weights`.
_SHY_MEAN = (1 / np.sqrt(2 * np.pi) - 1 / np.sqrt(8 * np.pi)) / (1 / 2 + 1 / np.sqrt(8))
_SHY_SPREAD = np.sqrt((1 / 2 + 1 / np.sqrt(32)) / (1 / 2 + 1 / np.sqrt(8)) - _SHY_MEAN**2)


class Measures(NamedTuple):
    """Higher is more like the class.

    Attributes:
        values: [N, M], NaN where a file's class lacks the source.
        spread_limits: [2, M], on the deviation of right files, if the encoder sets any; or NaN.
        sums: [V, M], the weights of each sum in which a file may fall short.
        is_anchored: bool[V], the sums that a folder's own files have no say in.
        slack: [V], the deviations by which each sum may fall short for free.
        floors: [N], the lowest that each file may stand.
    """

    values: np.ndarray
    spread_limits: np.ndarray
    sums: np.ndarray
    is_anchored: np.ndarray
    slack: np.ndarray
    floors: np.ndarray


def first_core(measures: Measures, classes: np.ndarray) -> np.ndarray:
    """bool[N]: the better part of each class, from which to start. classes int[N].

    With no anchor nothing says which part is better, so it is the larger.
    """
    values = measures.values - np.nanmean(measures.values, axis=0)
    total = np.nan_to_num(values / (np.nanstd(values, axis=0) + 1e-9)) @ measures.sums[0]
    share = 0.3 if measures.is_anchored.any() else 0.8
    return ranks_in_class(-total, classes) < share * np.bincount(classes)[classes]


def core_weights(measures: Measures, scores: np.ndarray) -> np.ndarray:
    """[N]: exp(-min(score, 0)^2 / 2), at the lowest of the anchored `scores` [N, V].

    Borderline files would otherwise widen what counts as right, until it took in the wrong ones.
    """
    lowest = np.nan_to_num(scores[:, measures.is_anchored]).min(axis=1, initial=0)
    return np.exp(-(lowest**2) / 2)


def standing(measures: Measures, classes: np.ndarray, core: np.ndarray) -> np.ndarray:
    """[N, V]: each sum, in deviations from the right files of the file's class, or NaN.

    `core` [N] says how far each file counts as right. Each class has a level of its own, which
    is drawn towards the usual one and cannot lie far below it: a whole folder may be wrong.
    """
    has, values = ~np.isnan(measures.values), np.nan_to_num(measures.values)
    mean, spread = (_SHY_MEAN, _SHY_SPREAD) if measures.is_anchored.any() else (0, 1)
    sizes, totals = (class_sums(x, classes, core, classes.max() + 1) for x in (has * 1.0, values))
    usual = np.ma.median(np.ma.array(totals / (sizes + 1e-9), mask=sizes < 0.1), axis=0)
    usual = np.ma.filled(usual, np.nanmean(measures.values, axis=0))
    levels = (totals + usual) / (sizes + 1)
    freedom = np.maximum(np.sum(sizes - sizes / (sizes + 1), axis=0), 1)
    found = np.sqrt(core @ np.square(has * (values - levels[classes])) / freedom) + 1e-6
    least, most = spread * measures.spread_limits
    spreads = np.fmin(np.fmax(found, least), most)
    gaps = has * (values - np.maximum(levels, usual - _LOWEST_CLASS * spreads)[classes])

    # Two more files, of unrelated measures, keep a small set's correlations sane.
    scaled = gaps / found * np.sqrt(core)[:, None]
    products = scaled.T @ scaled + 2 * np.eye(len(found))
    correlation = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    # Each sum is of the measures that a file has.
    tables = measures.sums[:, :, None] * correlation * measures.sums[:, None]
    deviations = np.sqrt(by_rows(lambda own: np.einsum("vnm,nm->nv", own @ tables, own), has))
    scores = gaps @ (measures.sums / spreads).T / (deviations + 1e-9)
    scores = np.maximum(scores * spread + mean + measures.slack, measures.floors[:, None])
    return np.where(deviations > 0, scores, np.nan)


def log_ratio(scores: np.ndarray) -> np.ndarray:
    """log p(scores | no class) / p(scores | right), if any one sum falls short. [N, V] -> [N]."""
    has, scores = ~np.isnan(scores), np.nan_to_num(scores)
    short = log_ndtr(-_NEAREST - scores) - np.log(_FARTHEST - _NEAREST)
    usual, odd = np.log(1 - _ODD_SHARE) - scores**2 / 2, np.log(_ODD_SHARE / 2) - scores**2 / 8
    right = np.logaddexp(usual, odd) - np.log(2 * np.pi) / 2
    shares = (has + 1e-30) / np.sum(has + 1e-30, axis=1, keepdims=True)
    return logsumexp(has * (short - right), axis=1, b=shares)
