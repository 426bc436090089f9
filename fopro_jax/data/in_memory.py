"""Images that a program holds: bytes, streams, arrays, data frames and Hugging Face data sets.

Those libraries are known by their methods, and none of them is imported.
"""

import dataclasses
import hashlib
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fopro_jax.data.folders import find_images
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, split_batch, to_rgb
from fopro_jax.data.list_roots import make_relative
from fopro_jax.data.stores import Files, read_file
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.formats.tables import ALIASES

# A file, its bytes or stream, a folder, a PIL image or an array; a sequence or a batch of them; or
# a table with a column of them.
Images = Any
_Buffer = bytes | bytearray | memoryview
_COLUMNS = {
    "image": ("image", "img", "path", *ALIASES["path"], "bytes"),
    "label": ("label", "labels", *ALIASES["label"]),
}


@dataclasses.dataclass(frozen=True, repr=False)
class Held:
    """A `Store` of encoded images."""

    files: Mapping[str, bytes]

    def read(self, path: str) -> bytes:
        return self.files[path]

    def file(self, path: str) -> None:
        return None

    def stamp(self, paths: Sequence[str]) -> str:
        return " ".join(hashlib.sha256(self.files[path]).hexdigest() for path in paths)


def listed(images: Images) -> list[Any]:
    """A path, bytes, a PIL image or an array for each image. Folders are opened."""
    if _column_names(images):
        return list(map(_item, _column(images, "image")))
    if _is_array(images) and getattr(images.dtype, "kind", "f") not in "OU":
        return split_batch(images)
    is_many = isinstance(images, Iterable) and not (
        isinstance(images, str | _Buffer | Mapping) or hasattr(images, "read")
    )
    items = map(_item, images if is_many else [images])
    return [one for x in items for one in (find_images([x]) if isinstance(x, Path) else [x])]


def open_labelled(examples: Any) -> ImageSet:
    """From a table with a column of images and one of labels, or from (image, label) pairs."""
    origin = f"the {type(examples).__name__}"
    if _column_names(examples):
        images, labels = _column(examples, "image"), _column(examples, "label")
    else:
        pairs: list[Any] = list(examples) if isinstance(examples, Iterable) else [None]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise FoproError(
                f"Cannot take labelled images from {origin}. Give a folder, a list file, a data "
                "frame, a data set, or (image, label) pairs."
            )
        images, labels = [x for x, _ in pairs], [label for _, label in pairs]
    if not images:
        raise FoproError(f"There is no image in {origin}.")
    for row, label in enumerate(labels):
        if not (isinstance(label, str | int | np.integer) and str(label).strip()):
            raise FoproError(f"Row {row} of {origin} has the label {label!r}. Give it a class.")
    items, names = list(map(_item, images)), sorted(set(map(str, labels)))
    index_of = {name: index for index, name in enumerate(names)}
    if all(isinstance(item, Path) for item in items):
        root, paths = make_relative(Path.cwd(), [str(item.absolute()) for item in items])
        if len(set(paths)) < len(paths):
            raise FoproError(f"A file is listed twice in {origin}. Keep one row for each.")
        store: Any = Files(root)
    else:
        paths = [f"row {row}" for row in range(len(items))]
        store = Held(dict(zip(paths, map(as_file, items), strict=True)))
    numbers = np.array([index_of[str(label)] for label in labels], np.int32)
    return ImageSet(
        paths=paths, labels=numbers, class_names=tuple(names), origin=origin, store=store
    )


def as_file(item: Any) -> bytes:
    """One of `listed`, encoded without loss. A file that cannot be read is empty."""
    if isinstance(item, bytes):
        return item
    if isinstance(item, Path):
        try:
            return read_file(item)
        except UnreadableImage:
            return b""
    stream = io.BytesIO()
    to_rgb(item).save(stream, "BMP")
    return stream.getvalue()


def _item(image: Any) -> Any:
    if isinstance(image, Mapping) and {"bytes", "path"} >= image.keys() != set():
        image = image.get("bytes") or image.get("path") or b""  # As Hugging Face stores one.
    if isinstance(image, str | os.PathLike):
        if not os.fspath(image):
            raise FoproError("Cannot find a path that is empty. Check the path.")
        return Path(os.path.expanduser(image))  # noqa: PTH111 (Path's raises on "~photo.jpg")
    if isinstance(image, io.TextIOBase):
        raise FoproError("That file is open as text. Open it with the mode 'rb'.")
    if hasattr(image, "read"):
        return image.read()
    if isinstance(image, _Buffer):
        return bytes(image)
    if isinstance(image, Image.Image):
        image.load()  # Pillow reads lazily, which threads must not do at once.
    elif not (_is_array(image) or isinstance(image, list)):
        raise FoproError(
            f"An image is a path, bytes, an open file, a PIL image or an array, not {image!r:.60}."
        )
    return image


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not hasattr(value, "to_list")


def _column_names(table: Any) -> list[str]:
    names = getattr(table, "column_names", getattr(table, "columns", None))
    if isinstance(names, Mapping):
        raise FoproError(f"That data set has the splits {first_few(list(names))}. Give one.")
    return [] if names is None else list(names)


def _column(table: Any, kind: str) -> list[Any]:
    by_key = {class_key(str(name)): name for name in _column_names(table)}
    found = [by_key[key] for key in map(class_key, _COLUMNS[kind]) if key in by_key]
    if not found:
        raise FoproError(
            f"The table has the columns {first_few(list(map(str, by_key.values())))}. Call one of "
            f"them {kind!r}."
        )
    name = found[0]
    if not hasattr(table, "with_format"):
        return _values(table[name])
    # In Arrow's form, a data set's images are not decoded.
    batches = table.select_columns([name]).with_format("arrow").iter(1024)
    values = [value for batch in batches for value in _values(batch[name])]
    if classes := getattr((table.features or {}).get(name), "names", None):
        return [None if value is None or value < 0 else classes[value] for value in values]
    return values


def _values(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(column, "to_pylist") else column)
