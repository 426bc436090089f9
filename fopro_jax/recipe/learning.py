"""The recipe's steps in order, on one row for each picture."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fopro_jax.data.roster import OUTLIER, Role, draw_per_class
from fopro_jax.recipe.adapted import weigh_encoder, with_all_photos
from fopro_jax.recipe.classifier import Statistics, discounted, to_head
from fopro_jax.recipe.cross_validation import (
    Checked,
    check_photos,
    mismatched_classes,
    prepare_trial,
)
from fopro_jax.recipe.estimate import Estimate, estimate_accuracy
from fopro_jax.recipe.fitting import fit_web
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.judging import Beliefs, judge_files
from fopro_jax.recipe.names import usable_names
from fopro_jax.recipe.regression import fit_regression
from fopro_jax.recipe.rows import Encoded, Photos, Rows
from fopro_jax.recipe.self_training import with_guesses
from fopro_jax.recipe.streaming import read, sample

_MOST_PHOTOS, _MOST_UNLABELLED = 4096, 16_384


class Fitted(NamedTuple):
    """`checked` is about the trusted photos in `rows`.

    Attributes:
        mismatched: Where most classes' photos plainly show other classes, which those are.
    """

    head: Head
    statistics: Statistics
    estimate: Estimate | None
    rows: np.ndarray
    checked: Checked
    mismatched: dict[int, int]


# LAPACK's threads wait by spinning, which on a busy machine takes 50 times as long as one thread.
@threadpool_limits.wrap(limits=1, user_api="blas")
def learn(
    rows: Rows, encoded: Encoded, class_weights: np.ndarray, labels: np.ndarray | None = None
) -> tuple[Beliefs, Fitted | None]:
    """Beliefs about the web rows and, for two classes or more, a classifier.

    Args:
        class_weights: [C], which act as priors.
        labels: The web rows' classes or OUTLIER, if another method has judged them.
    """
    scale, bias = encoded.text_logits
    names = usable_names(rows, np.float32(scale) * encoded.names, bias)
    web, pool, stated = rows.of(Role.WEB), rows.of(Role.UNLABELLED), rows.stated_labels
    used = np.flatnonzero(rows.counts & (rows.roles == Role.TRUSTED) & (stated != OUTLIER))
    used = used[np.sort(draw_per_class(stated[used], max(_MOST_PHOTOS // rows.classes, 4), 0))]
    trial = prepare_trial(rows, used)
    photos = trial.photos
    regression, mismatched = fit_regression(web, photos.features), {}

    beliefs = Beliefs.settled(web.labels, web.stated_labels if labels is None else labels)
    if labels is None and len(web):
        believed = photos
        if len(used) and rows.classes > 1:  # A misfiled photo must not judge its folder.
            as_given = fit_web(regression, web, beliefs, names)
            believed = check_photos(as_given, trial)[0].photos
            # The photos' own mean takes out what all real photos have in common.
            logits = to_head(as_given).logits(photos.features)
            logits -= logits.mean(axis=0) * (len(np.unique(photos.labels)) == rows.classes)
            has_folder = as_given.web.files[photos.labels] > 0
            if not trial.is_sure.any():
                mismatched = mismatched_classes(logits[has_folder], photos.labels[has_folder])
        beliefs = judge_files(
            regression, web, believed, names, np.float32(scale) * encoded.unwanted
        )
    if rows.classes == 1:
        return beliefs, None

    priors = np.log(np.maximum(class_weights / max(class_weights.mean(), 1e-30), 1e-30))
    unaided = fit_web(regression, web, beliefs, names)._replace(log_priors=priors)
    unaided = unaided._replace(blanks=encoded.blanks.reshape(-1, names.shape[1]))
    weighed, frozen_width = unaided, rows.frozen_width
    if rows.has_partner:
        weight = weigh_encoder(unaided, trial, frozen_width, encoded.had_room)
        weighed = discounted(unaided, frozen_width, weight)
    known, checked = check_photos(weighed, trial)
    estimate = None
    if len(used) and (labels is None or rows.has_trained.any()):
        without_web, none = None, web.take(slice(0))
        if not rows.has_trained.any():  # No source can be taken out of an encoder.
            no_beliefs = Beliefs.settled(none.labels, none.labels)
            without_web = fit_web(fit_regression(none, photos.features), none, no_beliefs, names)
        estimate = estimate_accuracy(known, without_web, checked, trial.is_typical)
        if estimate and rows.has_partner:
            estimate = with_all_photos(estimate, unaided, trial, checked, frozen_width)

    marked = sample(np.flatnonzero(pool.answers == OUTLIER), _MOST_PHOTOS)
    strangers = Photos.trusted(read(pool.features, marked), np.full(len(marked), rows.classes))
    unlabelled = read(pool.features, sample(np.flatnonzero(pool.counts), _MOST_UNLABELLED))
    known = with_guesses(known._replace(photos=known.photos.join(strangers)), unlabelled)
    return beliefs, Fitted(to_head(known), known, estimate, used, checked, mismatched)
