"""The heads of formats 1 and 3 as today's. The numbers here are those that scored them then."""

from typing import Any

import numpy as np

from fopro_jax.model.imported import head_of_readout
from fopro_jax.recipe.anchoring import Photos, Settings, Statistics, Web
from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.fitting import fit_threshold
from fopro_jax.recipe.head import Anchors, Exemplars, Head, Threshold, Weights, numbers

ATLAS_WIDTH, HEAD_WIDTH = 1280, 4096  # Wider features were folded.
_PROBES = 512


def from_recipe(head: dict[str, Any]) -> tuple[Head, Statistics]:
    """Format 3's `head`."""
    web = Web(**head["web"] | {"settings": Settings(**head["web"]["settings"])})
    photos, trust, has_web = Photos(**head["photos"]), head["trust"], web.counts >= 1
    paired = photos.weights @ has_web[photos.labels] / max(has_web.sum(), 1)
    (advantage,) = numbers(has_web.any() / (1 + 8 * paired))
    return Head(
        projection=head["projection"],
        anchors=Anchors(**head["anchors"], is_lone=~has_web, lone_advantage=advantage),
        names=head["names"],
        name_centre=head["name_centre"],
        weights=Weights(*numbers(trust["weights"], trust["name_per_image"], 0.62, 0.02, 150)),
        log_priors=head["log_priors"],
        threshold=Threshold(*numbers(*head["familiarity"], head["strictness"], 0.5)),
    ), Statistics(web, photos)


def from_readout(readout: dict[str, Any], atlas: dict[str, Any] | None) -> tuple[Head, Statistics]:
    """A linear classifier, and the prototypes and training images that stood beside it."""
    if atlas is None:
        return head_of_readout(readout, ATLAS_WIDTH)
    axes, labels, classes = atlas["axes"], atlas["labels"], len(atlas["prototypes"])
    axes, centre = axes.astype(np.float32), (atlas["centre"] @ axes).astype(np.float32)
    prototypes = np.stack([atlas["prototypes"], atlas["web_prototypes"]], dtype=np.float32)
    # Web images come first, then trusted photos, then those of classes that were added.
    trained, points = readout["kernel"].shape[1], atlas["examples"].astype(np.float32) @ axes
    is_web = np.arange(len(labels)) < np.sum(labels < trained) - round(
        float(atlas["shots"]) * trained
    )
    counts = np.bincount(labels, is_web, classes).astype(np.float32)
    means = class_sums(points, labels, is_web, classes) / np.maximum(counts, 1)[:, None]
    scatter = np.sum(np.square(points - means[labels])[is_web]) / max(is_web.sum(), 1)
    web = Web(counts, means, np.array(scatter, np.float32), Settings(3.0, True, 0.7, 2.0))
    is_blind = np.isinf(atlas["thresholds"]).all()
    head = Head(
        projection=axes,
        anchors=Anchors(centre, axes[:0], prototypes[0], np.zeros(classes, bool), *numbers(0)),
        names=np.zeros((classes, len(axes)), np.float32),
        name_centre=np.zeros(len(axes), np.float32),
        weights=Weights(*numbers([20, 0], 0, 0.15 if is_blind else 0.62, 0, 0)),
        log_priors=-20 * atlas["handicaps"],
        threshold=Threshold(*numbers(-np.inf, 1, 0.03, 0.5)),
        readout=readout,
    )
    if not is_blind:
        some = points[:: 1 + len(points) // _PROBES]
        rest = centre, prototypes, atlas["thresholds"], *numbers(0.5)
        head = head._replace(
            threshold=fit_threshold(head, some, np.zeros((len(some), classes)), np.zeros(0)),
            exemplars=Exemplars(atlas["examples"], labels, *rest),
        )
    return head, Statistics(web, Photos.trusted(points[~is_web], labels[~is_web]))
