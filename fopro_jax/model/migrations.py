"""Statistics to learn more classes from, for a model that was not fitted by today's recipe."""

from typing import Any

import numpy as np

from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.classifier import Statistics, Web
from fopro_jax.recipe.constants import LEAST_NAME_MARGIN, RIDGE
from fopro_jax.recipe.regression import whitening
from fopro_jax.recipe.rows import Encoded, Photos
from fopro_jax.vectors import fold_channels, unit_rows

_ATLAS_WIDTH, _HEAD_WIDTH = 1280, 4096  # Formats 1 and 3 folded wider features.


def from_fixed(fixed: dict[str, Any]) -> tuple[Statistics, int]:
    """From `Model.fixed` as format 1 or 3 stored it. Also the `max_width` of its encoders."""
    if "head" in fixed:
        return _from_prototypes(fixed["head"]), _HEAD_WIDTH
    if "atlas" in fixed:
        return _from_atlas(fixed["atlas"]), _ATLAS_WIDTH
    return from_class_vectors(fixed["readout"]["kernel"].T, _ATLAS_WIDTH), _ATLAS_WIDTH


def _from_prototypes(head: dict[str, Any]) -> Statistics:
    """Format 3's `head`, which held whitened class means and photos."""
    web, photos, inverse = head["web"], head["photos"], np.linalg.inv(head["projection"])
    known = _from_means(web["means"] @ inverse, web["counts"], head["projection"], web["scatter"])
    names = np.float32(Encoded._field_defaults["text_logits"][0]) * head["names"]
    if (is_tested := names.any(axis=1) & (web["counts"] > 0)).any():
        levels = np.einsum("cd,cd->c", known.web.means - known.web.centre, names)
        margin = max(float(levels[is_tested].mean()), LEAST_NAME_MARGIN)
        levels = np.where(is_tested, levels, margin)
        known = known._replace(web=known.web._replace(name_levels=levels, name_margin=margin))
    photos = Photos(photos["points"] @ inverse, photos["labels"], photos["weights"])
    return known._replace(names=names, photos=photos, log_priors=head["log_priors"])


def _from_atlas(atlas: dict[str, Any]) -> Statistics:
    """From the sample of training images that stood beside a linear classifier."""
    features, labels = atlas["examples"].astype(np.float32), atlas["labels"]
    counts = np.bincount(labels, minlength=len(atlas["prototypes"]))
    means = class_sums(features, labels, 1 / counts[labels], len(counts))
    if np.isinf(atlas["thresholds"]).all():  # It came without images.
        return from_class_vectors(means, _ATLAS_WIDTH)
    scatter = np.sum(np.square((features - means[labels]) @ atlas["axes"])) / len(labels)
    known = _from_means(means, counts, atlas["axes"].astype(np.float32), scatter)
    # Its axes leave out how real photos differ from the web, so Eq 17 is to find no shift.
    return known._replace(photos=Photos.trusted(means, range(len(means))))


def from_class_vectors(vectors: np.ndarray, max_width: int) -> Statistics:
    """For a classifier [C, D] that came without images. No photo is unknown."""
    means = unit_rows(fold_channels((vectors - vectors.mean(axis=0)).astype(np.float32), max_width))
    projection = np.eye(width := means.shape[1], dtype=np.float32) * (width / RIDGE) ** 0.5
    known = _from_means(means, np.ones(len(means)), projection, 0)
    return known._replace(known_mean=-np.inf)


def _from_means(
    means: np.ndarray, counts: np.ndarray, projection: np.ndarray, scatter: float
) -> Statistics:
    """Eq 1 and 2 from class means [C, D], and a `projection` that whitens within classes."""
    shares = ((counts > 0) / np.sum(counts > 0)).astype(np.float32)
    centre = shares @ means
    means = np.where(counts[:, None] > 0, means, centre)
    points = (means - centre) @ projection
    between = whitening(points.T @ (shares[:, None] * points), 1)
    points, projection = points @ between, projection @ between
    squares = np.sum(points**2, axis=1)
    web = Web(
        centre=centre,
        projection=projection,
        weights=np.pad(points.T * shares, ((0, 0), (0, 1))),
        targets=np.append(shares, 0),
        files=counts.astype(np.float32),
        means=means,
        name_levels=np.full(len(means), LEAST_NAME_MARGIN),
        name_margin=LEAST_NAME_MARGIN,
        margin=max(float(shares**2 @ squares), 1e-3),
        square=float(scatter + shares @ squares),
        equalises=False,
    )
    none = Photos.trusted(means[:0], [])
    return Statistics(web, 0 * means, none, means[:0], 0 * shares, known_deviation=0.3)
