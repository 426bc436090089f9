"""Changes a model's classes. Nothing trains, and no image of the run is needed."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.model.model import REMOVED, Model
from fopro_jax.recipe.anchoring import Photos, Statistics, anchor
from fopro_jax.recipe.names import name_fits

logger = logging.getLogger(__name__)


def find_class(model: Model, name: str) -> int | None:
    """An exact match comes first, so that "A" and "a" can be two classes."""
    names = model.class_names
    found = [name] if name in names else [one for one in names if class_key(one) == class_key(name)]
    if len(found) > 1:
        raise FoproError(f"{name!r} could be {first_few(found)}. Write one of them exactly.")
    return names.index(found[0]) if found else None


def add_class(model: Model, name: str, photos: np.ndarray, use_name: bool) -> Model:
    """From features [K, D], of which there may be none, and from the name."""
    if np.isinf(model.head.threshold.mean):
        logger.warning("This model came without images, so a new class will be rough.")
    larger = _with_row(model, _name_vector(model, name, photos, use_name), len(model.class_names))
    larger = dataclasses.replace(larger, class_names=(*model.class_names, name))
    return _with_photos(larger, photos, np.full(len(photos), len(model.places)))


def add_photos(model: Model, place: int, photos: np.ndarray) -> Model:
    if not len(photos):
        name = model.class_names[place]
        raise FoproError(f"The model already has the class {name!r}. Give photos to add to it.")
    head, own = model.head, np.flatnonzero(model.places == place)
    if head.readout:  # No photo changes a trained classifier, so they get a prototype beside it.
        own = own[own >= head.readout["kernel"].shape[1]]
        if not len(own):
            return add_photos(_with_row(model, 0 * head.name_centre, place), place, photos)
    # Of classes that were merged, each photo joins the one that it is most like.
    scores = head.scores(*head.cosines(photos))
    return _with_photos(model, photos, own[scores[:, own].argmax(axis=1)])


def regroup(model: Model, names: Sequence[str], into: str | None) -> Model:
    """Merges these classes into one of that name, or without one removes them."""
    chosen = {_known_class(model, name) for name in names}
    if into is not None:
        if not into.strip():
            raise FoproError("The merged class needs a name.")
        if (existing := find_class(model, into)) is not None:
            chosen.add(existing)
    renamed = [into if k in chosen else name for k, name in enumerate(model.class_names)]
    kept = tuple(name for name in dict.fromkeys(renamed) if name is not None)
    if not kept:
        raise FoproError("That would leave the model with no class. Keep at least one.")
    places = [REMOVED if name is None else kept.index(name) for name in renamed]
    members = tuple(REMOVED if old == REMOVED else places[old] for old in model.places.tolist())
    return dataclasses.replace(model, class_names=kept, members=members)


def set_strictness(model: Model, share: float) -> Model:
    if not 0 < share < 1:
        raise FoproError(f"The strictness is a share between 0 and 1, such as 0.1, not {share}.")
    if np.isinf((threshold := model.head.threshold).mean):
        raise FoproError("This model came without images, so it never answers `unknown`.")
    threshold = threshold._replace(strictness=np.array(share, np.float32))
    return dataclasses.replace(model, head=model.head._replace(threshold=threshold, exemplars=None))


def _known_class(model: Model, name: str) -> int:
    if (place := find_class(model, name)) is None:
        raise FoproError(
            f"The model has no class {name!r}. It has {first_few(model.class_names, 20)}."
        )
    return place


def _with_row(model: Model, name: np.ndarray, place: int) -> Model:
    """With one more class of the head, at this place of `class_names`. It has only a name [D]."""

    def grown(rows: np.ndarray, row: Any = 0) -> np.ndarray:
        return np.insert(rows, len(rows), row, axis=0)

    head, (web, photos) = model.head, model.statistics
    anchors = head.anchors._replace(
        prototypes=grown(head.anchors.prototypes), is_lone=grown(head.anchors.is_lone, True)
    )
    web = web._replace(counts=grown(web.counts), means=grown(web.means))
    is_in_order = not model.members and place == len(model.class_names)
    return dataclasses.replace(
        model,
        head=head._replace(
            anchors=anchors, names=grown(head.names, name), log_priors=grown(head.log_priors)
        ),
        statistics=Statistics(web, photos),
        members=() if is_in_order else (*model.places.tolist(), place),
    )


def _with_photos(model: Model, features: np.ndarray, labels: np.ndarray) -> Model:
    if not len(features):
        return model
    web, photos = model.statistics
    known = Statistics(web, photos.join(Photos.trusted(features @ model.head.projection, labels)))
    head = model.head._replace(anchors=anchor(*known))
    return dataclasses.replace(model, head=head, statistics=known)


def _name_vector(model: Model, name: str, photos: np.ndarray, use_name: bool) -> np.ndarray:
    """[D], or zeros if the photos must do alone."""
    head, text, nothing = model.head, model.text, np.zeros_like(model.head.name_centre)
    if not (use_name and text and are_meaningful([name])):
        if not len(photos):
            cause = f"{name!r} looks like an id" if use_name else "its name is not to be used"
            cause = cause if text else "this model reads no names"
            raise FoproError(f"The new class needs a photo, because {cause}.")
        return nothing
    try:
        (vector,) = text.describe([name], len(nothing))
    except FoproError as error:
        if not len(photos):
            raise
        logger.warning("Using the photos alone. %s", error)
        return nothing
    if len(photos) and not name_fits(head, vector, photos):
        logger.info("%r does not describe these photos, so they alone count.", name)
        return nothing
    return vector
