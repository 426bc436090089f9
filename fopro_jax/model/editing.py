"""Changes a model's classes. Nothing trains, and no image of the run is needed."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.texts import describe
from fopro_jax.formats.name_maps import class_key
from fopro_jax.model import atlas
from fopro_jax.model.linear_head import LinearHead
from fopro_jax.model.model import REMOVED, Model
from fopro_jax.recipe import head as heads
from fopro_jax.recipe.head import Head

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
    head: Head | LinearHead
    if isinstance(model.head, Head):
        vector = _name_vector(model, model.head, name, photos, use_name)
        larger = heads.add_class(model.head, vector)
        head = heads.add_photos(larger, len(model.places), photos) if len(photos) else larger
    else:
        head = _add_to_atlas(model.head, photos)
    members = (*model.members, len(model.class_names)) if model.members else ()
    return dataclasses.replace(
        model, class_names=(*model.class_names, name), head=head, members=members
    )


def add_photos(model: Model, place: int, photos: np.ndarray) -> Model:
    name = model.class_names[place]
    if not len(photos):
        raise FoproError(f"The model already has the class {name!r}. Give photos to add to it.")
    head = _recipe_head(model, f"already has the class {name!r}, and cannot take more photos of it")
    # Of classes that were merged, each photo joins the one that it is most like.
    own = np.flatnonzero(model.places == place)
    labels = own[head.answer(photos)[0][:, own].argmax(axis=1)]
    for label in np.unique(labels):
        head = heads.add_photos(head, label, photos[labels == label])
    return dataclasses.replace(model, head=head)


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
    head = _recipe_head(model, "has a fixed threshold for `unknown`")
    return dataclasses.replace(model, head=head._replace(strictness=np.array(share, np.float32)))


def _known_class(model: Model, name: str) -> int:
    if (place := find_class(model, name)) is None:
        raise FoproError(
            f"The model has no class {name!r}. It has {first_few(model.class_names, 20)}."
        )
    return place


def _recipe_head(model: Model, lack: str) -> Head:
    if not isinstance(model.head, Head):
        raise FoproError(
            f"This model {lack}: it is a trained network, or from release 0.1. Train a model with "
            "the default config for that."
        )
    return model.head


def _name_vector(
    model: Model, head: Head, name: str, photos: np.ndarray, use_name: bool
) -> np.ndarray:
    """[D], or zeros if the photos must do alone."""
    nothing = np.zeros(len(head.projection), np.float32)
    if not (use_name and model.text_weights and are_meaningful([name])):
        if not len(photos):
            cause = f"{name!r} looks like an id" if use_name else "its name is not to be used"
            cause = cause if model.text_weights else "this model reads no names"
            raise FoproError(f"The new class needs a photo, because {cause}.")
        return nothing
    try:
        (vector,) = describe([name], model.text_weights, len(nothing))
    except FoproError as error:
        if not len(photos):
            raise
        logger.warning("Using the photos alone. %s", error)
        return nothing
    if len(photos) and not heads.name_fits(head, vector, photos):
        logger.info("%r does not describe these photos, so they alone count.", name)
        return nothing
    return vector


def _add_to_atlas(head: LinearHead, photos: np.ndarray) -> LinearHead:
    if not len(photos):
        raise FoproError("The new class needs a photo, because this model reads no names.")
    old = head.atlas
    if old is None:
        from fopro_jax.model.atlas_fitting import chart_without_data

        logger.warning("This model came without images, so a new class will be rough.")
        old = chart_without_data(head.readout["kernel"].T)
    return head._replace(atlas=atlas.add_class(old, np.asarray(atlas.compress(photos))))
