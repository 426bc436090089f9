"""Moves the web's prototypes to the real world, as far as real photos show that it differs.

This is FoPro's Eq 4 with the web's class means as the prior.
Shapes are as in `head`.
"""

from typing import NamedTuple

import numpy as np

from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.head import Anchors, damp
from fopro_jax.vectors import unit_rows

_MOST_STRAYS = 1024
_FAIRNESS_PER_PHOTO = 8  # One photo of each folder leaves a lone class a ninth of its advantage.


class Settings(NamedTuple):
    """The config's `recipe` section, which explains each."""

    ridge: float
    shift: bool
    nuisance: float
    shot_weight: float


class Web(NamedTuple):
    """All that is kept of the web images, in coordinates that whiten their scatter in a class."""

    counts: np.ndarray  # [C]
    means: np.ndarray  # [C, D]
    scatter: np.ndarray  # [], the mean squared distance of an image from its class's mean.
    settings: Settings


class Photos(NamedTuple):
    """Real photos in the same coordinates. A trusted one weighs 1, a guessed one less."""

    points: np.ndarray  # [S, D]
    labels: np.ndarray  # int[S]
    weights: np.ndarray  # [S]

    @classmethod
    def trusted(cls, points: np.ndarray, labels: np.ndarray) -> "Photos":
        return cls(points, labels, np.ones(len(labels), np.float32))

    def take(self, chosen: np.ndarray) -> "Photos":
        return Photos(*(field[chosen] for field in self))

    def join(self, other: "Photos") -> "Photos":
        return Photos(*map(np.concatenate, zip(self, other, strict=True)))


class Statistics(NamedTuple):
    """What a head's anchors are made from. A model keeps it, to learn more without any image."""

    web: Web
    photos: Photos


def nuisance_directions(strays: np.ndarray) -> np.ndarray:
    """Q [r, D] with I - Q^T Q = (I + V^T V)^(-1/2), for V = strays [r, D]."""
    variances, mixtures = np.linalg.eigh(strays @ strays.T)
    root = np.sqrt(1 + np.maximum(variances, 0))
    return (mixtures / np.sqrt(root * (1 + root))).T @ strays


def domain_gap(scatter: float, residuals: np.ndarray, weights: np.ndarray) -> float:
    """The share of the photos' scatter about the web's class means that web images lack.

    It is 0 if photos are just more web images, and nears 1 as they lie further off.
    residuals [S, D]; weights [S], which sum to 1.
    """
    return max(0.0, 1 - scatter / float(weights @ np.sum(residuals**2, axis=1) + 1e-9))


def common_shift(scatter: float, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[D]: the residuals' mean, shrunk as by James and Stein."""
    mean, noise_share = weights @ residuals, np.sum(weights**2)
    variance = weights @ np.sum((residuals - mean) ** 2, axis=1) / max(1 - noise_share, 1e-6)
    return mean * max(0.0, 1 - noise_share * max(variance, scatter) / (mean @ mean + 1e-12))


def anchor(web: Web, photos: Photos, pull: bool = True) -> Anchors:
    """Prototypes take the photos' common shift, and with `pull` move towards their own photos.

    The ways in which photos stray from their folders are damped. Both grow with the gap.
    """
    (classes, width), has_web = web.means.shape, web.counts >= 1
    counts = np.bincount(photos.labels, photos.weights, classes)
    moved, strays, gap = web.means, np.zeros((0, width), np.float32), 1.0
    if len((paired := photos.take(has_web[photos.labels])).labels):
        weights = paired.weights / np.maximum(counts[paired.labels], 1)
        weights, residuals = weights / weights.sum(), paired.points - web.means[paired.labels]
        gap = domain_gap(float(web.scatter), residuals, weights)
        shift = web.settings.shift * common_shift(float(web.scatter), residuals, weights)
        stride = 1 + len(weights) // _MOST_STRAYS
        strays = (residuals - shift) * np.sqrt(web.settings.nuisance * gap * stride * weights)[
            :, None
        ]
        moved, strays = web.means + shift, strays[::stride]
    # With no gap, a photo counts as one more web image.
    odds = counts * (web.settings.shot_weight * gap + 1 / np.maximum(web.counts, 1))
    share = np.where(has_web, pull * odds / (1 + odds), 1)[:, None]
    own = class_sums(photos.points, photos.labels, photos.weights, classes)
    means = (1 - share) * moved + share * own / np.maximum(counts, 1e-6)[:, None]
    is_seen = has_web | (counts > 0)
    centre = is_seen @ means / max(is_seen.sum(), 1)
    nuisance = nuisance_directions(strays.astype(np.float32))
    prototypes = is_seen[:, None] * unit_rows(damp(means - centre, nuisance))
    advantage = has_web.any() / (1 + _FAIRNESS_PER_PHOTO * counts @ has_web / max(has_web.sum(), 1))
    return Anchors(
        centre=centre.astype(np.float32),
        nuisance=nuisance,
        prototypes=prototypes.astype(np.float32),
        is_lone=~has_web,
        lone_advantage=np.array(advantage, np.float32),
    )
