"""Fits the classifier to the judged web files, the names and the real photos.

Shapes are as in `anchoring`.
"""

from typing import Any, NamedTuple

import numpy as np

from fopro_jax.data.roster import OUTLIER, Role, draw_per_class
from fopro_jax.recipe import held_out, slips
from fopro_jax.recipe.anchoring import Photos, Settings, Statistics, Web, anchor
from fopro_jax.recipe.by_class import class_sums, streamed_sums
from fopro_jax.recipe.estimate import Estimate, estimate_accuracy
from fopro_jax.recipe.head import Head, Threshold, Weights, numbers
from fopro_jax.recipe.judging import Beliefs
from fopro_jax.recipe.names import usable_names
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.self_training import guess_photos
from fopro_jax.recipe.streaming import read, sample
from fopro_jax.recipe.weighing import fit_weights
from fopro_jax.recipe.whitening import (
    SAMPLE,
    encoder_scales,
    mean_variance,
    project,
    strips,
    whitened_scatter,
    whitening_matrix,
)

_NAME_CENTRING = 0.7
# Before any photo is held out: the weight of the prototypes, and the share of the weight that
# names would get alone. Then how far, in logs, the photos may move each.
_IMAGE_WEIGHT, _NAME_SHARE, _SPREADS = 23.0, 0.3, np.array([0.3, 1.0])
# In logits of the text tower: the weight of names alone, and by how much a lone class's must lead.
_NAME_WEIGHT, _NAME_MARGIN, _NAME_LEAD = 1.065, 2.2534, 1.3313
_LONE_DISCOUNT, _LONE_LENIENCY, _STRICTNESS = 0.62, 0.5, 0.03
_MOST_PHOTOS, _MOST_UNLABELLED, _PROBES, _FEW = 8192, 16_384, 2048, 8
_DOUBT = 0.2  # A trusted photo that is less likely than this to be right is left out.

NEVER_UNKNOWN = Threshold(*numbers(-np.inf, 1, _STRICTNESS, _LONE_LENIENCY))


class Fitted(NamedTuple):
    """The head, and what was found out about the trusted rows, in their order.

    Attributes:
        photo_scores: [S], the probability that each shows its class; NaN where none can tell.
        likeliest: int[S].
        doubted: bool[S], those that were left out.
        labels: int[S], as stated.
        cosines: [S, C], with prototypes that have not seen each; NaN as above.
        mismatched: Where most classes' photos plainly show other classes, which those are.
    """

    head: Head
    statistics: Statistics
    estimate: Estimate | None
    photo_scores: np.ndarray
    likeliest: np.ndarray
    doubted: np.ndarray
    labels: np.ndarray
    cosines: np.ndarray
    mismatched: dict[int, int]


def fit_classifier(
    rows: Rows,
    beliefs: Beliefs,
    settings: Settings,
    names: np.ndarray | None = None,
    class_weights: np.ndarray | None = None,
) -> Fitted:
    """`beliefs` are `judge_files`'s, and `names` as there. `class_weights` [C] act as priors."""
    trusted, pool = rows.of(Role.TRUSTED), rows.of(Role.UNLABELLED)
    unlabelled = read(pool.features, sample(np.flatnonzero(pool.counts), _MOST_UNLABELLED))
    unaided, web, probes = _from_the_web(rows, beliefs, usable_names(rows, names), settings)
    if class_weights is not None:
        relative = np.maximum(class_weights / max(class_weights.mean(), 1e-30), 1e-30)
        unaided = unaided._replace(log_priors=np.log(relative, dtype=np.float32))

    labels = trusted.stated_labels
    usable = np.flatnonzero(trusted.counts & (labels != OUTLIER))
    used = usable[np.sort(draw_per_class(labels[usable], max(_MOST_PHOTOS // rows.classes, 4), 0))]
    features, truth = read(trusted.features, used), labels[used]
    photos = Photos.trusted(features @ unaided.projection, truth)

    head, known, cosines = _with_photos(unaided, web, photos, features, unlabelled[:0])
    scores, logits, mismatched = _check_photos(unaided, head, features, truth, cosines)
    scores[trusted.is_answered[used]] = 1
    is_right = ~(scores < _DOUBT)
    if len(unlabelled) or not is_right.all():
        head, known, cosines[is_right] = _with_photos(
            unaided, web, photos.take(is_right), features[is_right], unlabelled
        )
    highest = head.scores(cosines, head.name_cosines(features))[is_right].max(axis=1)
    head = head._replace(threshold=fit_threshold(head, *probes, highest[~np.isnan(highest)]))

    def spread(values: np.ndarray, default: float) -> np.ndarray:
        everyone = np.full((len(trusted), *values.shape[1:]), default, values.dtype)
        everyone[used] = values
        return everyone

    return Fitted(
        head=head,
        statistics=known,
        # Doubted photos count too. Leaving out the hardest would flatter the estimate.
        estimate=estimate_accuracy(head, web, features, truth, cosines) if len(used) else None,
        photo_scores=spread(scores, np.nan),
        likeliest=spread(logits.argmax(axis=1), OUTLIER),
        doubted=spread(~is_right, False),
        labels=labels,
        cosines=spread(cosines, np.nan),
        mismatched={} if trusted.is_answered[used].any() else mismatched,
    )


def _from_the_web(
    rows: Rows, beliefs: Beliefs, names: np.ndarray, settings: Settings
) -> tuple[Head, Web, tuple[np.ndarray, np.ndarray]]:
    """The head before any photo, and a sample of right web files: points, and name cosines."""
    web, classes = rows.of(Role.WEB), rows.classes
    shares = beliefs.shares * web.counts[:, None]
    drawn = sample(np.arange(len(web)), SAMPLE)
    some = read(web.features, drawn)
    scales = encoder_scales(some, web.widths, web.acuity)
    counts = np.bincount(beliefs.candidates.ravel(), shares.ravel(), classes).astype(np.float32)
    sums = streamed_sums(web.features, beliefs.candidates, shares, classes)
    # Scraps of belief in files of other classes make no folder.
    is_chosen = np.bincount(beliefs.candidates[shares > 0.5], minlength=classes) > 0
    means = sums / np.maximum(counts, 1e-6)[:, None]
    centre = (means[is_chosen] if is_chosen.any() else some).mean(axis=0)
    some -= centre
    covariance = scatter_within(some, beliefs.candidates[drawn], shares[drawn], means - centre)
    covariance *= np.outer(scales, scales)
    del some
    # The floor is for a set so small that its classes have no scatter to speak of.
    ridge = max(settings.ridge * max(mean_variance(covariance), 0.05 / len(scales)), 1e-6)
    matrix = whitening_matrix(covariance, ridge)
    projection = scales[:, None] * matrix
    kept = Web(
        counts=is_chosen * np.maximum(counts, 1),
        means=is_chosen[:, None] * means @ projection,
        scatter=np.array(whitened_scatter(matrix, ridge), np.float32),
        settings=settings,
    )
    margin, lead = _NAME_MARGIN / rows.cosine_scale, _NAME_LEAD * rows.cosine_scale
    head = Head(
        projection=projection,
        anchors=anchor(kept, Photos.trusted(kept.means[:0], np.zeros(0, int))),
        names=names,
        name_centre=(_NAME_CENTRING * centre).astype(np.float32),
        weights=Weights(*numbers([0, 0], 0, _LONE_DISCOUNT, margin, lead)),
        log_priors=np.zeros(classes, np.float32),
        threshold=NEVER_UNKNOWN,
    )
    right = np.flatnonzero(shares.sum(axis=1) > 0.5)
    probes = web.take(right[:: 1 + len(right) // _PROBES] if len(right) else np.zeros(1, int))
    features = read(probes.features)
    points, with_names = project(features, strips(projection)), head.name_cosines(features)
    likelihoods = slips.even_slips(slips.FIRST_RATE, classes, probes.labels)
    prior = np.array([_NAME_WEIGHT * rows.cosine_scale])
    (alone,) = fit_weights(with_names[..., None], likelihoods, prior, 0.7)
    slope = _name_per_image(head, head.anchors.cosines(points), with_names)
    head = _weighted(head, [_IMAGE_WEIGHT, _NAME_SHARE * alone], slope)
    threshold = fit_threshold(head, points, with_names, np.zeros(0))
    return head._replace(threshold=threshold), kept, (points, with_names)


def _weighted(head: Head, cosines: Any, slope: np.ndarray) -> Head:
    return head._replace(weights=Weights(*numbers(cosines, slope, *head.weights[2:])))


def scatter_within(
    features: np.ndarray, candidates: np.ndarray, shares: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """[D, D]: the mean of (x_i - m_c)(x_i - m_c)^T under the shares. [n, D], [n, k] twice, [C, D].

    The means need not be those of these rows, which may be a sample.
    """
    counts = np.bincount(candidates.ravel(), shares.ravel(), len(means)).astype(np.float32)
    halves = class_sums(features, candidates, shares, len(means)) - counts[:, None] * means / 2
    weighted = features * np.sqrt(shares.sum(axis=1, keepdims=True))
    cross = np.vstack([halves, means]).T @ np.vstack([means, halves])  # A + A^T, but quicker.
    return (weighted.T @ weighted - cross) / max(counts.sum(), 1)


def _with_photos(
    unaided: Head, web: Web, photos: Photos, features: np.ndarray, unlabelled: np.ndarray
) -> tuple[Head, Statistics, np.ndarray]:
    """The head that weighs its sources as held-out photos advise, and their cosines [S, C]."""
    head, known = unaided._replace(anchors=anchor(web, photos)), Statistics(web, photos)
    cosines = held_out.held_out_cosines(head, known, unlabelled)
    with_names = head.name_cosines(features)
    is_scored = ~np.isnan(cosines).any(axis=1)
    scored = cosines[is_scored], with_names[is_scored]
    if is_scored.any():
        slope = head.weights.name_per_image
        if is_scored.sum() >= _FEW:
            slope = _name_per_image(head, *scored)
        sources = [_weighted(head, one, slope).scores(*scored) for one in np.eye(2)]
        likelihoods = slips.even_slips(0.01, len(head.names), photos.labels[is_scored])
        weights = fit_weights(
            np.stack(sources, axis=2), likelihoods, head.weights.cosines, _SPREADS
        )
        head = _weighted(head, weights, slope)
    if len(unlabelled):
        known = Statistics(web, photos.join(guess_photos(head, known, unlabelled)))
        head = head._replace(anchors=anchor(*known))
    return head, known, cosines


def _check_photos(
    unaided: Head, head: Head, features: np.ndarray, labels: np.ndarray, cosines: np.ndarray
) -> tuple[np.ndarray, np.ndarray, dict[int, int]]:
    """Each photo's chance of being right [S], the logits that say so [S, C], and mismatches."""
    classes = len(head.names)
    logits = head.scores(cosines, head.name_cosines(features))
    rows = np.flatnonzero(~head.anchors.is_lone[labels] & ~np.isnan(logits).any(axis=1))
    scores = np.full(len(labels), np.nan)
    if len(rows) < 2:
        return scores, np.nan_to_num(logits), {}
    # The photos' own mean takes out what all real photos have in common, and needs no labels.
    by_web = unaided.scores(*unaided.cosines(features[rows]))
    by_web -= by_web.mean(axis=0) * (len(np.unique(labels[rows])) == classes)
    mismatched = held_out.mismatched_classes(by_web, labels[rows])
    if len(rows) >= _FEW:
        likelihoods = slips.even_slips(0.05, classes, labels[rows])
        by_web *= min(1, *fit_weights(by_web[..., None], likelihoods, np.ones(1), 1.0))
        scores[rows] = held_out.chances_of_right(logits[rows], by_web, labels[rows])
        logits[rows] = np.where(
            logits[rows].argmax(axis=1)[:, None] == labels[rows, None], by_web, logits[rows]
        )
    return scores, np.nan_to_num(logits), mismatched


def _name_per_image(head: Head, with_prototypes: np.ndarray, with_names: np.ndarray) -> np.ndarray:
    """The slope of least squares. With no name to go by, about what SigLIP 2's have."""
    has_both = head.names.any(axis=1) & ~head.anchors.is_lone
    images, names = with_prototypes[:, has_both].ravel(), with_names[:, has_both].ravel()
    if not len(images):
        return np.array(0.13, np.float32)
    (variance, covariance), _ = np.cov(images, names, bias=True)
    return np.array(max(covariance, 0) / (variance + 1e-9), np.float32)


def fit_threshold(
    head: Head, points: np.ndarray, with_names: np.ndarray, photos: np.ndarray
) -> Threshold:
    """From the mean and deviation of a known photo's highest score.

    `photos` are those scores for held-out trusted photos. Without any, nothing says how far real
    photos lie from the web files' `points` [n, D], so they may lie very far.
    """
    scores = head.scores(head.anchors.cosines(points), with_names)
    on_the_web = max(float(scores.max(axis=1).mean()), 1e-3)
    mean = (photos.sum() + 2 * 0.67 * on_the_web) / (len(photos) + 2)
    variance = (np.sum((photos - mean) ** 2) + 2 * (0.2 * on_the_web) ** 2) / (len(photos) + 2)
    # Trusted photos are often of one object, and more alike than the photos to come.
    deviation = max(np.sqrt(variance), 0.15 * abs(mean))
    return Threshold(*numbers(mean, deviation, *head.threshold[2:]))
