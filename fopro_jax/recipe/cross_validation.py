"""Scores each trusted photo by a classifier that has not seen it, and learns from those scores.

Shapes are as in `classifier`.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from fopro_jax.recipe import label_noise
from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.classifier import (
    Statistics,
    closeness,
    domain_shift,
    familiarity,
    sources,
    with_photos,
)
from fopro_jax.recipe.constants import ALPHA, FEW, FOLDS, MANY, NEAR_COPY, ROUNDS
from fopro_jax.recipe.fitting import is_gain
from fopro_jax.recipe.rows import Photos, Rows
from fopro_jax.recipe.streaming import read
from fopro_jax.vectors import is_nonzero


class Trial(NamedTuple):
    """Photos to score. A group of near copies has one fold, and a weight of 1 in all."""

    photos: Photos
    folds: np.ndarray  # int[S]
    is_sure: np.ndarray  # bool[S], those whose labels the user has confirmed.
    is_typical: np.ndarray  # bool[S], those that were not chosen for being hard.
    is_new: np.ndarray  # bool[S], those that no encoder has trained on.


class Checked(NamedTuple):
    """About each photo of a `Trial`."""

    photos: Photos
    folds: np.ndarray  # int[S]
    logits: np.ndarray  # [S, C], held out.
    is_scored: np.ndarray  # bool[S]. Not a photo that has trained, or is all there is of its class.
    right: np.ndarray  # [S], the probability that it shows its class.


def near_copies(photos: Photos) -> np.ndarray:
    """Eq 20: int[S], each photo's group."""
    features, labels, _ = photos
    if len(np.unique(labels)) < 2:
        return np.arange(len(labels))
    squares, is_same = np.sum(features**2, axis=1), labels == labels[:, None]
    distances = squares + squares[:, None] - 2 * features @ features.T
    usual = np.median(distances.min(axis=1, where=~is_same, initial=np.inf))
    return connected_components(is_same & (distances < NEAR_COPY * usual))[1]


def held_out(known: Statistics, photos: Photos, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The photos' `sources` [S, C, 2], and bool[S]: whether other images show each one's class."""
    web, classes = known.web, len(known.names)
    scores, logits, images = np.zeros((3, len(folds), classes), np.float32)
    for fold in np.unique(folds):
        others, is_out = photos.take(folds != fold), folds == fold
        # The shift needs no labels but to balance the classes.
        origin = web.centre + domain_shift(web, photos if is_out.all() else others)
        centred = photos.features[is_out] - origin
        scores[is_out] = centred @ with_photos(web, others, known.photo_weight, origin)[:, :-1]
        logits[is_out] = centred @ known.names.T
        images[is_out] = web.files + np.bincount(others.labels, others.weights, classes)
    found = sources(web, is_nonzero(known.names), images, scores, logits)
    return found, images[np.arange(len(folds)), photos.labels] > 0


def prepare_trial(rows: Rows, used: np.ndarray) -> Trial:
    """Of the trusted photos at these places among the rows."""
    photos = Photos.trusted(read(rows.features, used), rows.stated_labels[used])
    # An adapted encoder draws the photos that it has learnt together, as if they were copies.
    groups = near_copies(photos._replace(features=photos.features[:, : rows.frozen_width]))
    firsts = np.unique(groups, return_index=True)[1]
    return Trial(
        photos=photos._replace(weights=photos.weights / np.bincount(groups)[groups]),
        folds=ranks_in_class(firsts, photos.labels[firsts])[groups] % FOLDS,
        is_sure=rows.is_answered[used],
        is_typical=~rows.were_unlabelled[used],
        is_new=~rows.has_trained[used],
    )


def check_photos(known: Statistics, trial: Trial) -> tuple[Statistics, Checked]:
    """Eq 18 to 20 and 22: the classifier with those photos that are likely to be right."""
    photos, folds, is_sure, is_typical, is_new = trial
    labels, classes = photos.labels, len(known.names)
    weights, is_label = photos.weights, labels[:, None] == np.arange(classes)

    options = known, known._replace(photo_weight=known.photo_weight / FEW)
    tried = [held_out(one, photos, folds) for one in options]
    strong, weak = ((one[0] @ known.source_weights).argmax(axis=1) == labels for one in tried)
    choice = is_gain(weights * is_new * (1.0 * weak - strong))
    known, found, is_scored = options[choice], tried[choice][0], tried[choice][1] & is_new

    source_weights, rate, right = known.source_weights, ALPHA, np.ones(len(labels))
    for _ in range(ROUNDS * is_scored.any()):
        likelihoods = label_noise.uniform_noise(is_label, rate, classes)
        joint = softmax(found @ source_weights, axis=1) * likelihoods
        right = np.where(is_scored & ~is_sure, joint[is_label] / joint.sum(axis=1), 1)
        counts = weights * is_scored
        source_weights = label_noise.fit_weights(found, likelihoods, counts, known.source_weights)
        rate = (weights @ (1 - right) + MANY * ALPHA) / (weights.sum() + MANY)

    # What the web files say of known photos counts as one more of them, or as that share of one
    # which the new photos are of all.
    logits, is_kept = found @ source_weights, right >= 0.5
    values = familiarity(found, known.web.name_levels) + closeness(known.web, photos)[1]
    values = values[np.arange(len(labels)), logits.argmax(axis=1)]
    counts = weights * (is_scored & is_typical & is_kept)
    prior = is_new.mean() if is_new.any() else 1
    mean = (counts @ values + prior * known.known_mean) / (total := counts.sum() + prior)
    variance = (counts @ (values - mean) ** 2 + prior * known.known_deviation**2) / total
    known = known._replace(
        photos=photos.take(is_kept),
        source_weights=source_weights,
        known_mean=float(mean),
        known_deviation=float(variance**0.5),
    )
    return known, Checked(photos, folds, logits, is_scored, right)


def mismatched_classes(logits: np.ndarray, labels: np.ndarray) -> dict[int, int]:
    """If most classes' photos plainly show another class, that class for each. [S, C], [S].

    The `logits` are unaided by any photo's label. Photos that are merely unlike the web lean
    faintly, or all the same way.
    """
    chances, shown = softmax(logits, axis=1), {}
    for label in (present := np.unique(labels).tolist()):
        mean = chances[labels == label].mean(axis=0)
        if mean.max() > 0.5 and mean[label] < ALPHA:
            shown[label] = int(mean.argmax())
    return shown if len(set(shown.values())) >= max(2, len(present) / 2) else {}
