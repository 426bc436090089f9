"""Moves the web's prototypes to the real world, as far as the shots show that it differs.

Shapes are as in `whitening`, with S shots in V views.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from fopro_jax.recipe.covariance import mean_variance, whitening_matrix
from fopro_jax.vectors import unit_rows
from fopro_jax.webly.whitening import Moments

WRONG_SHOT_RATE = 0.03
_MIN_SHOTS_TO_JUDGE = 8
_DEVIATIONS_PER_MEDIAN = 1.4826  # Of the absolute deviations, for a normal distribution.


class Anchors(NamedTuple):
    centre: np.ndarray  # [D]
    matrix: np.ndarray  # [D, D], which whitens real photos.
    prototypes: np.ndarray  # [C, D], whitened, of unit length.
    offsets: np.ndarray  # [C, D], from a class's web mean to its real one.
    gap: float

    def similarities(self, features: np.ndarray) -> np.ndarray:
        """[S, D] -> [S, C]."""
        return unit_rows((features - self.centre) @ self.matrix) @ self.prototypes.T


def domain_gap(web: Moments, views: np.ndarray, labels: np.ndarray) -> float:
    """The share of the shots' scatter about the web's class means that web images lack.

    It is 0 if shots are just more web images, and nears 1 as they lie further off.
    views [S, V, D], labels [S].
    """
    scatter = np.mean(np.sum(np.square(views - web.means()[labels, None]), axis=-1))
    return max(0.0, 1 - float(np.trace(web.covariance()) / (scatter + 1e-9)))


def common_shift(residuals: np.ndarray, weights: np.ndarray, web_variance: float) -> np.ndarray:
    """The residuals' mean, shrunk as by James and Stein. [S, D], [S] that sum to 1 -> [D]."""
    mean, noise_share = weights @ residuals, np.sum(np.square(weights))
    variance = weights @ np.sum(np.square(residuals - mean), axis=1) / max(1 - noise_share, 1e-6)
    return mean * max(0.0, 1 - noise_share * max(variance, web_variance) / (mean @ mean + 1e-12))


def anchor(
    web: Moments,
    views: np.ndarray,
    labels: np.ndarray,
    *,
    ridge: float,
    shift: bool,
    nuisance: float,
    shot_weight: float,
) -> Anchors:
    """Eq 4, with the web's class means as the prior. views [S, V, D], labels [S].

    All prototypes take the shots' common shift. Each then moves towards its own shots, and the
    whitening learns to ignore the ways in which shots stray; both in proportion to the gap.
    """
    means, covariance = web.means(), web.covariance()
    ridge, shots = ridge * mean_variance(covariance), unit_rows(views.mean(axis=1))
    members = np.eye(len(means), dtype=np.float32)[labels]
    counts, moved, gap = members.sum(axis=0), means, 0.0
    if (paired := web.counts[labels] >= 1).any():
        gap = domain_gap(web, views[paired], labels[paired])
        residuals, weights = (shots - means[labels])[paired], 1 / counts[labels[paired]]
        weights /= weights.sum()
        if shift:
            moved = means + common_shift(residuals, weights, float(np.trace(covariance)))
        strays = (shots - moved[labels])[paired] * np.sqrt(weights)[:, None]
        covariance = covariance + nuisance * gap * strays.T @ strays
    # With no gap, a shot counts as one more web image.
    odds = (counts * (shot_weight * gap + 1 / np.maximum(web.counts, 1e-6)))[:, None]
    real = (moved + odds * (members.T @ shots) / np.maximum(counts, 1)[:, None]) / (1 + odds)
    centre, matrix = moved.mean(axis=0), whitening_matrix(covariance, ridge)
    return Anchors(centre, matrix, unit_rows((real - centre) @ matrix), real - means, gap)


def shot_scores(similarities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The probability that each shot shows its class. [S, C], [S] -> [S].

    A wrong shot is either much more like another class, or no more like its own than shots of
    other classes are. The shots themselves set the scale of both tests.
    """
    (count, classes), rows = similarities.shape, np.arange(len(labels))
    if count < _MIN_SHOTS_TO_JUDGE:
        return np.ones(count, np.float32)

    def right_and_wrong(scale: float) -> tuple[np.ndarray, np.ndarray]:
        own = scipy.special.softmax(scale * similarities, axis=1)[rows, labels]
        return (1 - WRONG_SHOT_RATE) * own, WRONG_SHOT_RATE * (1 - own) / (classes - 1)

    scale = max(
        np.geomspace(1, 25, 25), key=lambda scale: np.log(sum(right_and_wrong(scale))).sum()
    )
    right, wrong = right_and_wrong(scale)

    own, others = similarities[rows, labels], np.delete(similarities, rows * classes + labels)
    usual, unrelated = np.median(own), others.std() + 1e-3
    spread = max(_DEVIATIONS_PER_MEDIAN * np.median(np.abs(own - usual)), unrelated)
    own = np.minimum(own, usual)
    log_odds = np.log(1 / WRONG_SHOT_RATE - 1) + _log_normal(own, usual, spread)
    log_odds -= _log_normal(own, others.mean(), unrelated)
    return np.minimum(right / (right + wrong), scipy.special.expit(log_odds)).astype(np.float32)


def _log_normal(values: np.ndarray, mean: float, deviation: float) -> np.ndarray:
    return -0.5 * np.square((values - mean) / deviation) - np.log(deviation)
