"""How far an adapted encoder counts beside the frozen ones, and what it adds to the estimate.

Its channels are the last, from `width` on. Shapes are as in `classifier`.
"""

import numpy as np
from scipy.special import softmax

from fopro_jax.intervals import wilson
from fopro_jax.recipe.classifier import Statistics, discounted
from fopro_jax.recipe.constants import CLEAR_MARGIN, FEW
from fopro_jax.recipe.cross_validation import Checked, Trial, check_photos, held_out
from fopro_jax.recipe.estimate import Estimate, balanced_accuracy

_WEIGHTS = np.linspace(0, 1, 5)


def has_room(frozen: Statistics) -> bool:
    """Whether the frozen features leave the folders mixed enough for training to part them."""
    return bool(frozen.web.margin < CLEAR_MARGIN)


def weigh_encoder(known: Statistics, trial: Trial, width: int, had_room: bool) -> float:
    """Eq 26: a mean of weights, of which each held-out hit makes one e times as likely.

    Where the frozen encoders left no room, the adapted one starts `FEW` hits behind.
    """

    def hits(weight: float) -> float:
        found, is_scored = held_out(discounted(known, width, weight), trial.photos, trial.folds)
        is_hit = (found @ known.source_weights).argmax(axis=1) == trial.photos.labels
        return float(trial.photos.weights @ (is_hit & is_scored & trial.is_new))

    return float(softmax([hits(x) - (not had_room) * FEW * x for x in _WEIGHTS]) @ _WEIGHTS)


def with_all_photos(
    estimate: Estimate, known: Statistics, trial: Trial, checked: Checked, width: int
) -> Estimate:
    """Eq 27: the new photos' accuracy, post-stratified by the frozen encoders' hits on all."""
    everything = trial._replace(is_new=np.ones_like(trial.is_new))
    frozen = check_photos(discounted(known, width, 0), everything)[1]
    labels, weights = trial.photos.labels, trial.photos.weights * trial.is_typical * checked.right
    was_hit, is_hit = ((x.logits + known.log_priors).argmax(1) == labels for x in (frozen, checked))
    share = balanced_accuracy(was_hit, labels, weights * frozen.is_scored)[0]
    new = weights * checked.is_scored
    # Each stratum has one more photo, on which the two agree.
    kept = (new @ (is_hit & was_hit) + 1) / (new @ was_hit + 1)
    gained = new @ (is_hit & ~was_hit) / (new @ ~was_hit + 1)
    accuracy = float(share * kept + (1 - share) * gained)
    ends = *estimate.interval, *wilson(accuracy, balanced_accuracy(is_hit, labels, new)[1])
    return estimate._replace(accuracy=accuracy, interval=(min(ends), max(ends)))
