"""Changes a model's classes. Nothing trains, and no image of the run is needed."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.model.model import REMOVED, Model
from fopro_jax.recipe.classifier import with_class
from fopro_jax.recipe.constants import LEAST_NAME_LOGIT
from fopro_jax.recipe.names import name_fits
from fopro_jax.recipe.rows import Photos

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
    if np.isinf(model.statistics.known_mean):
        logger.warning("This model came without images, so a new class will be rough.")
    web, count = model.statistics.web, len(model.places)
    known = with_class(model.statistics, _name_vector(model, name, photos, use_name))
    new = Photos.trusted(photos.reshape(-1, len(web.centre)), [count] * len(photos))
    scores = (new.features - web.centre).sum(0) @ web.projection @ web.weights[:, :-1] / web.margin
    if model.places[old := scores.argmax()] == REMOVED and scores[old] > len(photos) / 2:
        # The photos show a removed class or a part of it, so its folder teaches the new class.
        for rows in (known.web.weights.T, known.web.targets, known.web.files, known.web.means):
            rows[count] = rows[old]
        known = known._replace(photos=known.photos.take(known.photos.labels != old))
    return model.with_statistics(
        known._replace(photos=known.photos.join(new)),
        class_names=(*model.class_names, name),
        members=(*model.members, len(model.class_names)) if model.members else (),
    )


def add_photos(model: Model, place: int, photos: np.ndarray) -> Model:
    if not len(photos):
        name = model.class_names[place]
        raise FoproError(f"The model already has the class {name!r}. Give photos to add to it.")
    known, own = model.statistics, np.flatnonzero(model.places == place)
    if not len(own := own[own >= model.fixed_classes]):
        # No photo changes a fixed classifier, so they become a class that is merged with its own.
        larger = with_class(known, 0 * known.web.centre)
        return add_photos(
            model.with_statistics(larger, members=(*model.places.tolist(), place)), place, photos
        )
    # Of classes that were merged, each photo joins the one that it is most like.
    new = Photos.trusted(photos, own[model.head.logits(photos)[:, own].argmax(axis=1)])
    return model.with_statistics(known._replace(photos=known.photos.join(new)))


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
    gone = {model.class_names[k]: into or "" for k in chosen}
    aliases = {old: gone.get(new, new) for old, new in model.aliases.items()} | gone
    return dataclasses.replace(model, class_names=kept, members=members, aliases=aliases)


def set_strictness(model: Model, share: float) -> Model:
    if not 0 < share < 1:
        raise FoproError(f"The strictness is a share between 0 and 1, such as 0.1, not {share}.")
    if np.isinf(model.statistics.known_mean):
        raise FoproError("This model came without images, so it never answers `unknown`.")
    if "atlas" in model.fixed:
        raise FoproError("An earlier release fixed this model's threshold. Train it again.")
    fixed, strictness = dict(model.fixed), np.array(share, np.float32)
    if "head" in fixed:
        fixed["head"] = fixed["head"] | {"strictness": strictness}
    return model.with_statistics(model.statistics._replace(strictness=share), fixed=fixed)


def _known_class(model: Model, name: str) -> int:
    if (place := find_class(model, name)) is None:
        raise FoproError(
            f"The model has no class {name!r}. It has {first_few(model.class_names, 20)}."
        )
    return place


def _name_vector(model: Model, name: str, photos: np.ndarray, use_name: bool) -> np.ndarray:
    """[D] in nats, or zeros if the photos must do alone."""
    text, nothing = model.text, np.zeros_like(model.statistics.web.centre)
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
    scale, bias = text.logits
    if len(photos) and name_fits(photos, scale * vector, bias) <= LEAST_NAME_LOGIT:
        logger.info("%r does not describe these photos, so they alone count.", name)
        return nothing
    return scale * vector
