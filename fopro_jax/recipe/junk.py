"""Whether a file shows any class at all. Junk falls short of right files in at least one test.

Shapes: N files, S trusted photos, C classes, V tests. NaN is a measure that a file's class lacks.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, log_ndtr, logsumexp, stdtrit

from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.constants import (
    ALPHA,
    FARTHEST_JUNK,
    FEW,
    LEAST_NAME_MARGIN,
    MANY,
    NAME_DEVIATION,
    NEAREST_JUNK,
    TAILS,
)

# The deviation that a standard normal seems to have under `core_weights`.
_CORE_MASS = 1 / 2 + 8**-0.5
_CORE_DEVIATION = np.sqrt((1 / 2 + 32**-0.5) / _CORE_MASS - 1 / (8 * np.pi * _CORE_MASS**2))


class Moments(NamedTuple):
    means: np.ndarray  # [C]
    deviation: float


def moments(values: np.ndarray, shown: np.ndarray, weights: np.ndarray, classes: int) -> Moments:
    """Eq 8: each class's mean, shrunk to the common one, and the pooled deviation. All are [N]."""
    weights, values = weights * ~np.isnan(values) + 1e-9, np.nan_to_num(values)
    sizes, totals = (np.bincount(shown, weights * x, classes) for x in (1, values))
    means = (totals + FEW * totals.sum() / sizes.sum()) / (sizes + FEW)
    freedom = max(sizes.sum() - np.sum(sizes / (sizes + FEW)), 1)
    return Moments(means, np.sqrt(weights @ (values - means[shown]) ** 2 / freedom) + 1e-6)


def levels(values: np.ndarray, shown: np.ndarray, weights: np.ndarray, classes: int) -> Moments:
    """Eq 10: `moments`, but shrinking cannot raise a level far above a class's best few files."""
    means, deviation = moments(values, shown, weights, classes)
    sizes, bounds = np.bincount(shown)[shown], np.full(classes, np.nan)
    is_bound = ranks_in_class(-values, shown) + 1 == np.minimum(FEW, sizes // 4)
    bounds[shown[is_bound]] = values[is_bound] + NAME_DEVIATION
    return Moments(np.fmin(means, bounds), deviation)


def standard_scores(
    values: np.ndarray, shown: np.ndarray, weights: np.ndarray, classes: int
) -> np.ndarray:
    means, deviation = moments(values, shown, weights, classes)
    return (values - means[shown]) / deviation


def blend_fit(
    logits: np.ndarray,
    likeness: np.ndarray,
    shown: np.ndarray,
    weights: np.ndarray,
    photos: np.ndarray,
) -> np.ndarray:
    """Eq 9: a name's `logits` [N], moved up to half way to the `likeness` to the `photos` [C]."""
    means, deviation = moments(logits, shown, weights, len(photos))
    scaled = means[shown] + deviation * standard_scores(likeness, shown, weights, len(photos))
    return logits + (photos / (2 * photos + 1))[shown] * np.nan_to_num(scaled - logits)


def core_weights(shortfalls: np.ndarray) -> np.ndarray:
    """Eq 10: exp(-min(t, 0)^2 / 2) at the lowest test t. [V, N] -> [N].

    Borderline files would otherwise lower what counts as right, until it took in the wrong ones.
    """
    return np.exp(-(np.fmin.reduce(shortfalls, initial=0) ** 2) / 2)


def right_fit(files: Moments, logits: np.ndarray, labels: np.ndarray) -> Moments:
    """Eq 10: how right files fit their names, by the best `files` and by photos' logits [S]."""
    gaps, count = logits - files.means[labels], len(labels)
    by_class = np.bincount(labels, gaps) / np.maximum(np.bincount(labels), 1)
    short = np.minimum(gaps - np.minimum(by_class, 0)[labels], 0)
    deviations = (
        NAME_DEVIATION,
        np.sqrt(2 * (short @ short) / (count + MANY)),
        files.deviation / _CORE_DEVIATION * FEW / (FEW + count),
    )
    shift, sizes = gaps.sum() / (count + MANY), np.bincount(labels, minlength=len(files.means))
    rises = np.bincount(labels, gaps - shift, len(sizes)) / (sizes + FEW)
    return Moments(files.means + shift + np.maximum(rises, 0), max(deviations))


def name_reliability(leads: np.ndarray, weights: np.ndarray) -> float:
    """Eq 11's r, from how far each file's own name `leads` [N] the others. 1 if there are none."""
    if not (weights := weights * ~np.isnan(leads)).any():
        return 1.0
    return reliability(max(float(weights @ np.nan_to_num(leads) / weights.sum()), 0))


def reliability(lead: float) -> float:
    return lead**2 / (lead**2 + LEAST_NAME_MARGIN**2)


def log_ratio(tests: np.ndarray) -> np.ndarray:
    """Eq 12: log p(tests | junk) / p(tests | right), if any one falls short. [N, V] -> [N]."""
    has, scores = ~np.isnan(tests), np.nan_to_num(tests)
    short = log_ndtr(-NEAREST_JUNK - scores) - np.log(FARTHEST_JUNK - NEAREST_JUNK)
    right = -(TAILS + 1) / 2 * np.log1p(scores**2 / TAILS)
    right -= np.log(TAILS) / 2 + betaln(1 / 2, TAILS / 2)
    shares = (has + 1e-30) / np.sum(has + 1e-30, axis=1, keepdims=True)
    return logsumexp(has * (short - right), axis=1, b=shares)


def foreign_gaps(
    likeness: np.ndarray, to_others: np.ndarray, shown: np.ndarray, is_right: np.ndarray
) -> np.ndarray:
    """Eq 11a: negative for a file unlike its class's photos and the other classes too. All are [N].

    A bad query vouches for itself, and may fit the name, as rodents fit `mouse`.
    """
    sizes = np.bincount(shown)
    is_best = is_right & (ranks_in_class(-likeness, shown) < sizes[shown] / 4)
    gaps = (x - moments(x, shown, is_best, len(sizes)).means[shown] for x in (likeness, to_others))
    return np.maximum(*gaps)


def robust_scores(values: np.ndarray, shown: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Eq 11a: by the quartiles of a typical class, as a bad query can be a quarter of all files."""
    by_class = (values[is_used & (shown == label)] for label in np.unique(shown[is_used]))
    quartile, median = np.median([np.quantile(own, [0.25, 0.5]) for own in by_class], axis=0)
    return (values - median) / (median - quartile + 1e-6) * stdtrit(TAILS, 0.75)


def answered_offset(log_odds: np.ndarray, is_dropped: np.ndarray) -> float:
    """Eq 14: the offset to the answered files' log odds that is likeliest, under a normal prior.

    A share ALPHA of answers go against any odds. Answers of one kind were picked out for it, and
    say nothing of the threshold.
    """
    offset, precision = 0.0, NEAREST_JUNK**-2
    for _ in range(20):
        gaps = is_dropped - expit(log_odds + offset)
        explained = (1 - 2 * ALPHA) * (1 - np.abs(gaps))
        slope = gaps @ (explained / (explained + ALPHA)) - precision * offset
        offset += slope / (len(log_odds) / 4 + precision)
    rarer = min(is_dropped.sum(), np.sum(~is_dropped))
    return offset * rarer / (rarer + FEW)
