"""A classifier as what it was learnt from, so that it can learn more without any image.

Shapes: B queries, S photos, C classes, D channels. Column C of the regression is junk.
"""

from typing import Any, NamedTuple

import numpy as np

from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.constants import (
    ALPHA,
    CLOSENESS_WEIGHT,
    IMAGE_WEIGHT,
    NAME_WEIGHT,
    PHOTO_WEIGHT,
    UNKNOWN_NAME_WEIGHT,
)
from fopro_jax.recipe.head import Affine, Head
from fopro_jax.recipe.junk import reliability
from fopro_jax.recipe.regression import update
from fopro_jax.recipe.rows import Photos
from fopro_jax.vectors import is_nonzero, unit_rows


class Web(NamedTuple):
    """All that is kept of the web files. Means and margins are those of right files, held out."""

    centre: np.ndarray  # [D]
    projection: np.ndarray  # [D, d], upper triangular if it is square.
    weights: np.ndarray  # [d, C + 1]
    targets: np.ndarray  # [C + 1], their mean.
    files: np.ndarray  # [C], how many are right. 0 for a class with no folder.
    means: np.ndarray  # [C, D]
    name_levels: np.ndarray  # [C], the mean logit of each class's name.
    name_margin: float  # The same over all classes.
    margin: float  # The mean score of the regression.
    square: float  # The mean |z|^2.
    equalises: bool  # Whether the classes' weights are brought to one length.


class Statistics(NamedTuple):
    web: Web
    names: np.ndarray  # [C, D], in nats; zero where a class has no name that describes it.
    photos: Photos  # The label C is no class.
    blanks: np.ndarray  # [any, D], the features of frames that show nothing.
    log_priors: np.ndarray  # [C]
    source_weights: np.ndarray = np.array([IMAGE_WEIGHT, NAME_WEIGHT], np.float32)
    photo_weight: float = PHOTO_WEIGHT
    known_mean: float = 1.0  # Of a known photo's familiarity. -inf if nothing is to be unknown.
    known_deviation: float = 1.0
    strictness: float = ALPHA


def length_factors(weights: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Eq 16: [C + 1], which bring the chosen classes' columns to their mean length."""
    lengths, is_chosen = np.linalg.norm(weights, axis=0) + 1e-9, np.append(is_chosen, False)
    mean = lengths @ is_chosen / max(is_chosen.sum(), 1)
    return np.where(is_chosen, mean / lengths, 1).astype(np.float32)


def domain_shift(web: Web, photos: Photos) -> np.ndarray:
    """Eq 17: [D], the photos' mean offset from their folders, shrunk as by James and Stein."""
    features, labels, weights = photos.take(photos.labels < len(web.files))
    has_folder = web.files[labels] > 0
    weights = weights / np.maximum(np.bincount(labels, weights), 1)[labels]
    weights = weights * (has_folder | ~has_folder.any())
    weights = (weights / (weights.sum() or 1)).astype(np.float32)
    shift = weights @ (features - web.means[labels])
    noise = (
        float(weights @ weights) * web.square / float(np.sum((shift @ web.projection) ** 2) + 1e-9)
    )
    # The offset of photos that have no folder is also what marks their own classes.
    return shift * max(0.0, 1 - noise) ** (3 if web.files.any() and not has_folder.any() else 1)


def with_photos(web: Web, photos: Photos, photo_weight: float, origin: np.ndarray) -> np.ndarray:
    """Eq 18: [D, C + 1], the scores of features less `origin`, the centre plus the shift."""
    points, classes = (photos.features - origin) @ web.projection, len(web.files)
    targets = photos.labels[:, None] == np.arange(classes + 1)
    residuals = targets - web.targets - points @ web.weights
    weights = web.weights + update(points, residuals, photo_weight * photos.weights / classes)
    has_photos, has_folder = targets.any(axis=0), np.append(web.files > 0, False)
    if (has_photos & has_folder).any():  # A few photos give a column too short to beat a folder's.
        least = np.append(has_photos[:-1] & ~has_folder[:-1], False) * web.margin / 4
        weights *= np.maximum(least / (np.linalg.norm(weights, axis=0) + 1e-9), 1)
    return web.projection @ (weights * length_factors(weights, has_folder[:-1] & web.equalises))


def sources(
    web: Web, is_named: np.ndarray, images: np.ndarray, scores: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """Eq 19: the regression's `scores` and the names' `logits`, side by side. [B, C] -> [B, C, 2].

    A source that a class lacks, or has few `images` [C] for, repeats the other. It is linear.
    """
    trust = reliability(web.name_margin) if web.files.any() else 1
    scores = scores / web.margin
    first = scores + is_named / (1 + images) * (trust * logits / web.name_margin - scores)
    second = np.where(is_named, logits, scores * web.name_margin)
    return np.stack([first, second], axis=-1, dtype=np.float32)


def familiarity(found: np.ndarray, name_levels: Any) -> np.ndarray:
    """Eq 22, from `sources` [..., 2]."""
    return found[..., 0] + UNKNOWN_NAME_WEIGHT * (found[..., 1] - name_levels)


def closeness(web: Web, photos: Photos) -> tuple[np.ndarray, np.ndarray]:
    """Eq 22's last term as a table [D + 1, C], and for each photo without itself, [S, C].

    A class's mean file counts as one more photo. A class with no photo gets zeros.
    """
    features, labels, weights = photos
    classes, squares = len(web.files), np.sum(features**2, axis=1)
    sums = web.means + class_sums(*photos, classes + 1)[:-1]
    own = np.flatnonzero(labels < classes)
    has_photos = np.bincount(labels[own], weights[own], classes) >= 1 - 1e-3
    kernel = unit_rows(sums).T / np.sqrt(squares.max(initial=1))
    others = unit_rows(sums[labels[own]] - weights[own, None] * features[own])
    cosines = features @ kernel
    cosines[own, labels[own]] = np.sum(others * unit_rows(features[own]), axis=1)
    counts = weights[own] * has_photos[labels[own]]
    level = counts @ cosines[own, labels[own]] / (counts.sum() + 1e-9)
    factors = CLOSENESS_WEIGHT * has_photos
    return factors * np.vstack([kernel, np.full(classes, -level)]), factors * (cosines - level)


def to_head(known: Statistics) -> Head:
    """Eq 19, 22 and 23 as matrices. The last row of each is its bias."""
    web, photos, classes = known.web, known.photos, len(known.names)
    origin = web.centre + domain_shift(web, photos)
    kernels = with_photos(web, photos, known.photo_weight, origin), known.names.T
    scores, logits = (np.vstack([kernel, -origin @ kernel]) for kernel in kernels)
    images = web.files + np.bincount(photos.labels, photos.weights, classes + 1)[:-1]
    found = sources(web, is_nonzero(known.names), images, scores[:, :-1], logits)
    is_bias = (np.arange(len(scores)) == len(scores) - 1)[:, None]
    familiar = familiarity(found, is_bias * web.name_levels) + closeness(web, photos)[0]
    centroids = np.vstack([web.means[web.files > 0], class_sums(*photos, classes + 1)[:-1]])
    # Junk was told from the classes that have images, and may be just what a bare name means.
    junk = (scores[:, -1:] + is_bias * web.targets[-1]) * ((images > 0) | ~web.files.any())

    def affine(table: np.ndarray, offset: Any, unit: float = known.known_deviation) -> Affine:
        return Affine(*((x / unit).astype(np.float32) for x in (table[:-1], table[-1] + offset)))

    return Head(
        logits=affine(found @ known.source_weights, known.log_priors, 1),
        familiarity=affine(familiar, -known.known_mean),
        strictness=np.array(known.strictness, np.float32),
        junk=affine(junk, -0.5),
        blanks=IMAGE_WEIGHT * unit_rows(known.blanks).T,
        centroids=IMAGE_WEIGHT * unit_rows(centroids[centroids.any(axis=1)]).T,
    )


def with_class(known: Statistics, name: np.ndarray) -> Statistics:
    """With one more class, which has only a name [D] until it gets photos."""
    web, classes, labels = known.web, len(known.names), known.photos.labels

    def grown(rows: np.ndarray, row: Any = 0, axis: int = 0) -> np.ndarray:
        return np.insert(rows, classes, row, axis=axis)

    web = web._replace(
        weights=grown(web.weights, axis=1),
        targets=grown(web.targets),
        files=grown(web.files),
        means=grown(web.means, web.centre),
        name_levels=grown(web.name_levels, web.name_margin),
    )
    return known._replace(
        web=web,
        names=grown(known.names, name),
        photos=known.photos._replace(labels=labels + (labels == classes)),
        log_priors=grown(known.log_priors),
    )


def discounted(known: Statistics, width: int, weight: float) -> Statistics:
    """Eq 25: what the channels from `width` on add to the earlier ones counts by `weight`.

    A triangular whitening's first columns whiten the first channels by themselves.
    """
    web = known.web
    factors = np.where(np.arange(len(web.weights)) < width, 1, weight**0.5).astype(np.float32)
    weights = web.weights * factors[:, None]
    # A right file's score, and its scatter, fall with the variance that the weights explain.
    share = float(np.sum(weights**2) + 1e-9) / float(np.sum(web.weights**2) + 1e-9)
    web = web._replace(
        projection=web.projection * factors,
        weights=weights,
        margin=web.margin * share,
        square=web.square * float(np.mean(factors**2)),
    )
    return known._replace(web=web)


def first_channels(known: Statistics, width: int) -> Statistics:
    """For features [B, width]."""
    web, photos = discounted(known, width, 0).web, known.photos
    web = web._replace(
        centre=web.centre[:width],
        projection=web.projection[:width, :width],
        weights=web.weights[:width],
        means=web.means[:, :width],
    )
    return known._replace(
        web=web,
        names=known.names[:, :width],
        photos=photos._replace(features=photos.features[:, :width]),
        blanks=known.blanks[:, :width],
    )
