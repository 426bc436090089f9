"""From labelled images to a feature file."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.sources import Source, open_source
from fopro_jax.encoders.names import NAME_ENCODER, are_meaningful, embed_names
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.frozen import FrozenEncoder, encode_photos
from fopro_jax.formats.feature_files import SPLITS, FeatureSet, save_features
from fopro_jax.formats.name_maps import class_key, rename
from fopro_jax.jobs.encoding import load_encoder
from fopro_jax.jobs.settings import complete
from fopro_jax.jobs.used_keys import refuse_unused
from fopro_jax.model.storage import load_model

logger = logging.getLogger(__name__)

_READ = (
    *("encoder.name", "encoder.weights", "seed", "image_size", "precision"),
    *("views.test", "views.crop_fraction"),
)
_SPLIT_FOLDERS = {name: name for name in SPLITS} | {"valid": "val", "validation": "val"}


def extract_features(
    images: Source | Mapping[str, Source],
    output: str | Path,
    *,
    config: str | ConfigDict = "default",
    run: str | Path | None = None,
    names: str | Path | None = None,
) -> FeatureSet:
    """Encodes labelled images, and writes what it returns to `output`, an .npz file.

    Args:
      images: A folder that holds `train`, `val` or `test` folders of classes; sources by these
        names; or one source, whose classes are then all `test`.
      config: A training config, which gives the encoder, its weights and its views.
      run: A finished run, whose encoder and views replace the config's.
      names: A map from class ids to names.
    """
    output = Path(output).expanduser()
    if output.suffix.lower() != ".npz" or output.is_dir():
        raise FoproError(f"Cannot write {output}. Give a file name that ends in .npz.")
    sets = _open_splits(images if isinstance(images, Mapping) else _find_splits(images))
    class_names = tuple(name for one in sets.values() for name in one.class_names)
    texts = rename(class_names, names, must_match=True) if names else class_names
    output.parent.mkdir(parents=True, exist_ok=True)
    encoder = feature_encoder(config, run)

    features, labels = [], []
    splits: list[str] = []
    for split, one in sets.items():
        own_features, own_labels = _encode(encoder, one, split)
        features.append(own_features)
        labels.append(own_labels + len(splits))
        splits += [split] * len(one.class_names)
    name_vectors = _name_vectors(texts)
    result = FeatureSet(
        features=np.concatenate(features),
        labels=np.concatenate(labels),
        class_names=class_names,
        class_splits=tuple(splits),
        name_embeddings=name_vectors,
        name_encoder=None if name_vectors is None else NAME_ENCODER,
        origin=str(output),
    )
    save_features(output, result)
    return result


def feature_encoder(config: str | ConfigDict, run: str | Path | None) -> FrozenEncoder:
    """The run's last encoder, or else the config's."""
    if run is not None:
        return load_model(Path(run).expanduser()).encoders[-1]
    config = complete(config)
    refuse_unused(config, lambda key: "" if key in _READ else "`extract` does not read it")
    if config.encoder.weights == "random":
        logger.warning("The encoder is untrained. Give --config.encoder.weights=FILE or --run RUN.")
    return load_encoder(config, config.encoder.name, config.encoder.weights)


def _find_splits(source: Source) -> dict[str, Source]:
    if not isinstance(source, str | Path) or not (folder := Path(source).expanduser()).is_dir():
        return {"test": source}
    children = [child for child in sorted(folder.iterdir()) if _is_visible_folder(child)]
    found = [
        child
        for child in children
        if child.name.lower() in _SPLIT_FOLDERS and any(map(_is_visible_folder, child.iterdir()))
    ]
    # "train" is also a vehicle, so one such name among other classes proves nothing.
    if not found or len(found) < min(2, len(children)):
        return {"test": source}
    splits: dict[str, Source] = {_SPLIT_FOLDERS[child.name.lower()]: child for child in found}
    if others := [child.name for child in children if child not in splits.values()]:
        logger.warning("%s: leaving out %s beside the splits.", folder, first_few(others))
    return splits


def _is_visible_folder(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith((".", "__"))


def _open_splits(sources: Mapping[str, Source]) -> dict[str, ImageSet]:
    if not sources or not set(sources) <= set(SPLITS):
        raise FoproError(f"Give images for one or more of the splits {', '.join(SPLITS)}.")
    sets: dict[str, ImageSet] = {}
    for split in filter(sources.__contains__, SPLITS):
        images = open_source(sources[split])
        # A TFDS set lists all its classes in every split.
        present = [images.class_names[label] for label in np.unique(images.labels)]
        for earlier in sets.values():
            keys = set(map(class_key, earlier.class_names))
            if shared := [name for name in present if class_key(name) in keys]:
                raise FoproError(
                    f"Few-shot splits must have different classes, but {earlier.origin} and "
                    f"{images.origin} both have {first_few(shared)}. Extract one of them, or keep "
                    "each class in one split."
                )
        sets[split] = images.with_classes(present)
    return sets


def _encode(encoder: FrozenEncoder, images: ImageSet, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The features of the readable images, averaged over the views, and their labels."""
    features = np.empty((len(images), *encoder.shape), np.float32)
    readable = np.zeros(len(images), bool)
    for row, result in enumerate(encode_photos([encoder], images, f"Encoding {split} images")):
        if isinstance(result, UnreadableImage):
            logger.warning("%s: skipping %s: %s.", images.origin, images.paths[row], result)
        else:
            features[row], readable[row] = result[0], True
    if len(empty := np.setdiff1d(images.labels, images.labels[readable])):
        lacking = first_few([images.class_names[label] for label in empty])
        raise FoproError(f"{images.origin} has no readable image of {lacking}. Add some.")
    return features[readable], images.labels[readable]


def _name_vectors(names: Sequence[str]) -> np.ndarray | None:
    if not are_meaningful(names):
        logger.info(
            "The class names (%s) look like ids, so the file gets no name vectors. "
            "Give --names FILE to map them to words.",
            first_few(names, 2),
        )
        return None
    try:
        return embed_names(names)
    except FoproError as error:  # No network. `fopro fewshot` can still embed the names later.
        logger.warning("The file gets no name vectors: %s", error)
        return None
