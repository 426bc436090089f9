"""The base and novel classes of a few-shot run, read from files and checked against each other."""

import dataclasses
import logging
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.encoders.names import NAME_ENCODER, are_meaningful, centre_names, embed_names
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.feature_files import FeatureSet, load_features
from fopro_jax.formats.name_maps import class_key, rename

logger = logging.getLogger(__name__)


def load_classes(path: str | Path, config: ConfigDict) -> tuple[FeatureSet | None, FeatureSet]:
    """The base classes, if there are any, and the novel classes."""
    whole = load_features(path)
    novel = whole.split(config.split)
    if not novel.class_names:
        raise FoproError(
            f"{path} has no classes in the split {config.split!r}. "
            f"Set --split to one of: {', '.join(sorted(set(whole.class_splits or ())))}."
        )
    _check_episode_size(novel, config)
    if not (config.base_features or "train" in (whole.class_splits or ())):
        return None, novel
    base = base_classes(load_features(config.base_features) if config.base_features else whole)
    check_pair(base, novel)
    return base, novel


def base_classes(source: FeatureSet) -> FeatureSet:
    """Its train split, or all of it if it has none."""
    return source.split("train") if "train" in (source.class_splits or ()) else source


def name_vectors(
    base: FeatureSet, novel: FeatureSet, settings: ConfigDict
) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """Name vectors of the base and the novel classes in one space, or None if names are no use."""
    if settings.use == "never":
        return None, None
    sources = (settings.map, settings.base_map, settings.word_vectors)
    replaced = settings.recompute or any(sources) or settings.weights != "pretrained"
    if not replaced and base.name_embeddings is not None and novel.name_embeddings is not None:
        return _comparable(*_stored_vectors(base, novel), base.name_encoder)
    base, novel = _renamed(base, settings.base_map or settings.map), _renamed(novel, settings.map)
    for classes in (novel, base):
        if settings.use == "auto" and not are_meaningful(classes.class_names):
            logger.info(
                "The class names in %s (%s) look like ids, so related classes are found by feature "
                "similarity. Give --names FILE to map them to words.",
                classes.origin,
                first_few(classes.class_names, 2),
            )
            return None, None
    names = base.class_names + novel.class_names
    vectors = embed_names(names, settings.word_vectors, settings.weights)
    encoder = None if settings.word_vectors else NAME_ENCODER
    return _comparable(vectors[: len(base.class_names)], vectors[len(base.class_names) :], encoder)


def _comparable(
    base: np.ndarray, novel: np.ndarray, encoder: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """SigLIP 2's vectors are centred on the base classes. Any others are used as they come."""
    if encoder != NAME_ENCODER:
        return base, novel
    return centre_names(base, base), centre_names(novel, base)


def _renamed(classes: FeatureSet, name_map: str) -> FeatureSet:
    if not name_map:
        return classes
    return dataclasses.replace(classes, class_names=rename(classes.class_names, name_map))


def _stored_vectors(base: FeatureSet, novel: FeatureSet) -> tuple[np.ndarray, np.ndarray]:
    vectors = np.asarray(base.name_embeddings), np.asarray(novel.name_embeddings)
    kinds = [
        f"{rows.shape[1]} dimensions from {classes.name_encoder or 'an unrecorded encoder'}"
        for classes, rows in zip((base, novel), vectors, strict=True)
    ]
    if kinds[0] != kinds[1]:
        raise FoproError(
            f"The name vectors have {kinds[0]} in {base.origin}, but {kinds[1]} in {novel.origin}, "
            "so they cannot be compared. Add --recompute-names, or extract both files again."
        )
    for classes, rows in zip((base, novel), vectors, strict=True):
        if blank := [classes.class_names[index] for index in np.flatnonzero(~rows.any(1))]:
            raise FoproError(
                f"{classes.origin} has a name vector of zeros for {first_few(blank)}. Fill it in, "
                "or add --recompute-names."
            )
    return vectors


def _check_episode_size(novel: FeatureSet, config: ConfigDict) -> None:
    if len(novel.class_names) < config.ways:
        raise FoproError(
            f"{novel.origin} has {len(novel.class_names)} novel classes, too few for "
            f"{config.ways}-way episodes. Lower --ways."
        )
    counts, needed = novel.counts(), config.shots + config.queries
    if len(short := np.flatnonzero(counts < needed)):
        worst = counts.argmin()
        others = [novel.class_names[index] for index in short if index != worst]
        raise FoproError(
            f"Class {novel.class_names[worst]!r} of {novel.origin} has {counts[worst]} images, but "
            f"an episode needs {needed} ({config.shots} shots and {config.queries} queries). "
            + (f"Also too small: {first_few(others)}. " if others else "")
            + "Lower --shots or --queries, or add images."
        )


def check_pair(base: FeatureSet, novel: FeatureSet) -> None:
    if base.features.shape[1] != novel.features.shape[1]:
        raise FoproError(
            f"The features have {base.features.shape[1]} dimensions in {base.origin} and "
            f"{novel.features.shape[1]} in {novel.origin}. Extract both with the same encoder."
        )
    if empty := [base.class_names[index] for index in np.flatnonzero(base.counts() == 0)]:
        raise FoproError(
            f"{base.origin} has no images of {first_few(empty)}. Remove these classes."
        )
    if shared := _shared_classes(base, novel):
        raise FoproError(
            f"Base and novel classes must differ, but {first_few(shared)} of {novel.origin} also "
            f"occur among the base classes of {base.origin}. Remove them from one side."
        )


def _shared_classes(base: FeatureSet, novel: FeatureSet) -> list[str]:
    """Novel classes that have a base class's name, or mostly the same vectors as base images."""
    keys = {class_key(name) for name in base.class_names}
    if base.class_splits is None or novel.class_splits is None:
        # Released files often number their classes from zero in every split.
        keys = {key for key in keys if not key.isdigit()}
    base_rows = {hash(row.tobytes()) for row in base.features}
    repeated = np.bincount(
        novel.labels, [hash(row.tobytes()) in base_rows for row in novel.features]
    )
    return [
        name
        for name, share in zip(novel.class_names, repeated / novel.counts(), strict=True)
        if class_key(name) in keys or share > 0.5
    ]
