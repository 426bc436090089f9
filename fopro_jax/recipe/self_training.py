"""Learns from unlabelled real photos: the surest of each class join the trusted ones.

Shapes are as in `anchoring`, with U unlabelled photos.
"""

import numpy as np
from scipy.special import softmax

from fopro_jax.recipe.anchoring import Photos, Statistics, anchor
from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.neighbours import find_neighbours
from fopro_jax.vectors import unit_rows

_ROUNDS, _NEIGHBOURS = 4, 5
# A guess against a trusted photo, and all the guesses of a class.
_GUESS_WEIGHT, _CLASS_WEIGHT = 0.15, 4.0


def guess_photos(head: Head, known: Statistics, features: np.ndarray) -> Photos:
    """The photos [U, D] that are safe to learn from, under guessed labels."""
    features = features[head.answer(features)[1] < 1]  # Plain strangers stay out.
    points, with_names = features @ head.projection, head.name_cosines(features)
    if len(points) < 2:
        return known.photos.take(np.zeros(0, int))
    everyone = np.ones(len(points), bool)
    nearest = find_neighbours(unit_rows(points - points.mean(axis=0)), everyone, _NEIGHBOURS)
    scores = head.scores(head.anchors.cosines(points), with_names)
    # A class that wins everywhere may be common, or favoured by the gap. The less sure the model
    # is, the likelier the second. It is never certain, as a pool may lack most classes.
    levelling = min(0.75, 3 * (1 - softmax(scores, axis=1).max(axis=1).mean()))
    for _ in range(_ROUNDS):
        scores = (scores + nearest.average(scores, scores)) / 2
        guesses = _surest(points, softmax(scores - levelling * scores.mean(axis=0), axis=1))
        anchors = anchor(known.web, known.photos.join(guesses))
        scores = head._replace(anchors=anchors).scores(anchors.cosines(points), with_names)
    return guesses


def worth_labelling(likeliest: np.ndarray, chances: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """int[U]: the closest calls first, in turns among the likeliest classes; strangers last.

    chances [U, 2] are each photo's highest, in rising order.
    """
    second, first = chances.T
    turns = ranks_in_class(first - second + ~is_known, likeliest)
    return np.lexsort((first - second, turns, first > 0.9, ~is_known))


def _surest(points: np.ndarray, chances: np.ndarray) -> Photos:
    """The surer half of each class's guesses."""
    labels, sureness = chances.argmax(axis=1), chances.max(axis=1)
    is_taken = ranks_in_class(-sureness, labels) < np.bincount(labels)[labels] / 2
    weights = _GUESS_WEIGHT * sureness * is_taken
    weights /= np.maximum(1, np.bincount(labels, weights)[labels] / _CLASS_WEIGHT)
    return Photos(points, labels, weights.astype(np.float32)).take(is_taken)
