"""Learns from unlabelled real photos. Shapes are as in `classifier`, with U unlabelled photos."""

import numpy as np
from scipy.special import softmax

from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.classifier import Statistics, to_head
from fopro_jax.recipe.constants import GUESS_WEIGHT, STEPS
from fopro_jax.recipe.rows import Photos


def with_guesses(known: Statistics, features: np.ndarray) -> Statistics:
    """Eq 24: the surer half of each class's guesses among these photos [U, D] join the trusted."""
    trusted = known.photos
    for _ in range(STEPS * bool(len(features))):
        # Junk and blanks are left out, but not photos that are merely unfamiliar.
        logits, strangeness = to_head(known._replace(strictness=0.0)).answer(features)
        # A class that wins everywhere may be common, or favoured by the gap to the web. The less
        # sure the model is, the likelier the second.
        levelling = min(1, 2 * (1 - softmax(logits, axis=1).max(axis=1).mean()))
        chances = softmax(logits - levelling * logits.mean(axis=0), axis=1)
        labels, sureness = chances.argmax(axis=1), chances.max(axis=1)
        is_taken = ranks_in_class(-sureness, labels) < np.bincount(labels)[labels] / 2
        is_taken &= strangeness <= 0
        guesses = Photos(features, labels, GUESS_WEIGHT * sureness).take(is_taken)
        known = known._replace(photos=trusted.join(guesses))
    return known


def worth_labelling(likeliest: np.ndarray, chances: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """int[U]: the closest calls first, in turns among the likeliest classes; strangers last.

    chances [U, 2] are each photo's highest, in rising order.
    """
    second, first = chances.T
    turns = ranks_in_class(first - second + ~is_known, likeliest)
    return np.lexsort((first - second, turns, first > 0.9, ~is_known))
