"""Image classification sets that TensorFlow Datasets has prepared. Needs no TensorFlow."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import read_only_builder
from tqdm import tqdm

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.records import Shards, image_bytes, parse_example, scan_shard
from fopro_jax.data.stores import Store, file_stamp
from fopro_jax.errors import FoproError

logger = logging.getLogger(__name__)

# A name may end in a version, and a split may hold a slice: tfds:cifar10:3.0.2:train[:10%].
_SPEC = re.compile(r"tfds:(?P<name>[\w/.-]+(?::[\d*]+\.[\d*]+\.[\d*]+)?)(?::(?P<split>.+))?")


@dataclasses.dataclass(frozen=True)
class Examples:
    """A Store over a random-access source of serialised examples. Paths are row numbers."""

    source: Any
    feature: str
    info_file: Path

    def read(self, path: str) -> bytes:
        try:
            payload = self.source[int(path)]
        except (OSError, RuntimeError) as error:
            raise UnreadableImage("damaged record") from error
        return image_bytes(payload, self.feature)

    def file(self, path: str) -> None:
        return None

    def stamp(self, paths: Sequence[str]) -> str:
        return f"{self.source.split} {file_stamp(self.info_file)}"


def open_tfds(spec: str, data_dir: Path | None) -> ImageSet:
    """Opens tfds:NAME[:SPLIT] from disk. Reads every record once, for its label."""
    match = _SPEC.fullmatch(spec)
    if not match:
        raise FoproError(f"{spec!r} is not of the form tfds:NAME[:SPLIT], as in tfds:beans:test.")
    builder = _find_builder(match["name"], data_dir)
    image_key = _feature_key(spec, builder.info, tfds.features.Image, "image")
    label_key = _feature_key(spec, builder.info, tfds.features.ClassLabel, "label")
    split = match["split"] or "train"
    try:
        split_info = builder.info.splits[split]
        parts = split_info.file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        raise FoproError(
            f"{spec}: cannot read the split {split!r}. It has: {', '.join(builder.info.splits)}."
        ) from error

    folder = Path(builder.data_dir).resolve()
    paths, labels = [], []
    store: Store
    try:
        if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            store, records = Shards(folder, image_key), _tfrecords(parts)
        else:
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            source = builder.as_data_source(split, deserialize_method=raw)
            if len(source) != split_info.num_examples:
                raise FoproError(f"{spec}: TFDS cannot slice Parquet files. Use a whole split.")
            store = Examples(source, image_key, folder / "dataset_info.json")
            records = ((f"{row:09d}", payload) for row, payload in enumerate(source))
        for path, payload in tqdm(
            records, spec, split_info.num_examples, leave=False, disable=None
        ):
            label = next(iter(parse_example(payload)[label_key].int64_list.value), -1)
            if label >= 0:  # TFDS marks a withheld label with -1.
                paths.append(path)
                labels.append(label)
    except (UnreadableImage, OSError, RuntimeError, ValueError) as error:
        raise FoproError(f"{spec}: cannot read {folder} ({error}). Prepare it again.") from error
    if not paths:
        raise FoproError(f"{spec}: the split {split!r} has no labels. Choose another split.")
    if unlabelled := split_info.num_examples - len(paths):
        logger.warning("%s: leaving out %d images that have no label.", spec, unlabelled)
    return ImageSet(
        paths=paths,
        labels=np.array(labels, np.int32),
        class_names=tuple(builder.info.features[label_key].names),
        origin=spec,
        store=store,
    )


def _find_builder(name: str, data_dir: Path | None) -> Any:
    # Unlike tfds.builder, this looks only in the data folder and never at TFDS's cloud bucket.
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except (tfds.core.DatasetNotFoundError, ValueError, OSError) as error:
        where = f", data_dir={str(data_dir)!r}" if data_dir else ""
        raise FoproError(
            f"Cannot find a prepared TFDS set {name!r} in {data_dir or 'the TFDS data folder'}. "
            f"Prepare it once, in Python: tensorflow_datasets.data_source({name!r}{where})"
        ) from error


def _feature_key(spec: str, info: Any, kind: type, usual: str) -> str:
    """The feature of this kind: the only one, the supervised one, or the one named as usual."""
    features = (
        info.features.items() if isinstance(info.features, tfds.features.FeaturesDict) else ()
    )
    keys = [key for key, feature in features if isinstance(feature, kind)]
    preferred = keys if len(keys) == 1 else [*(info.supervised_keys or ()), usual]
    for key in preferred:
        if key in keys:
            return key
    raise FoproError(
        f"{spec} is not an image classification set: it needs one {kind.__name__} feature, "
        f"and has {len(keys)}."
    )


def _tfrecords(parts: Sequence[Any]) -> Iterator[tuple[str, bytes]]:
    for part in parts:
        shard = Path(part.filename)
        stop = None if part.take < 0 else part.skip + part.take
        for offset, payload in itertools.islice(scan_shard(shard), part.skip, stop):
            yield f"{shard.name}@{offset}", payload
