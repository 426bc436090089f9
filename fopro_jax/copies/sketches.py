"""The 4 kB of an image that the search compares: a small picture of it, and its keypoints."""

import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from fopro_jax.cache import DECODING, code_digest
from fopro_jax.copies.keypoints import COUNT, KEYPOINT, SMALL, find_keypoints
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import FORMATS
from fopro_jax.data.picture import Picture
from fopro_jax.features.products import Product
from fopro_jax.formats.disk_rows import DiskRows

SKETCH = np.dtype(
    [
        ("size", "<i4", 2),
        ("noise", "<f4"),
        ("luma", "u1", (48, 48)),
        ("chroma", "u1", (16, 16, 2)),
        ("keypoints", KEYPOINT, COUNT),
    ]
)
SKETCH_RECIPE = "sketch 2"  # Stored models rest on it. Change it when `sketch` changes.
DECODE_SIDE = 256  # A JPEG then mostly decodes at the scale that the encoders need.
PICTURES_IN_MEMORY = 2**13


@dataclasses.dataclass(frozen=True, eq=False)
class Sketches:
    """Some rows of SKETCH[N], which may be on disk."""

    source: np.ndarray | DiskRows
    rows: np.ndarray

    @classmethod
    def whole(cls, source: np.ndarray | DiskRows) -> "Sketches":
        return cls(source, np.arange(len(source)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> Any:
        return self.source[self.rows[chosen]]

    def chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each with its first row. There is at least one."""
        for start in range(0, max(len(self), 1), PICTURES_IN_MEMORY):
            yield start, self[start : start + PICTURES_IN_MEMORY]


def sketch(picture: Picture) -> bytes:
    """One SKETCH record for an image file. Raises UnreadableImage."""
    image = picture.decoded(DECODE_SIDE)
    small = image.resize((48, 48), Image.Resampling.BILINEAR).convert("YCbCr")
    noise = _compression_noise(picture.data) if min(image.size) < SMALL else np.inf
    luma, chroma = np.asarray(small)[..., 0], np.asarray(small.reduce(3))[..., 1:]
    keypoints = find_keypoints(image.convert("L"))
    return np.array((image.size, noise, luma, chroma, keypoints), SKETCH).tobytes()


_CODE = code_digest(*DECODING, "copies/sketches.py", "copies/keypoints.py")
SKETCHES = Product(make=sketch, recipe=f"sketch {_CODE}", python_seconds=1e-3)


def sketch_each(images: ImageSet) -> Iterator[np.ndarray]:
    """The bytes of each image's SKETCH, which are zeros if it is unreadable."""
    from fopro_jax.features.sweep import derive  # It imports JAX, which workers do without.

    blank = bytes(SKETCH.itemsize)
    for record in derive(images, SKETCHES, "Looking for copies"):
        yield np.frombuffer(record or blank, np.uint8)


def are_readable(sketches: np.ndarray | DiskRows) -> np.ndarray:
    chunks = Sketches.whole(sketches).chunks()
    return np.concatenate([chunk["size"].all(axis=1) for _, chunk in chunks])


def _compression_noise(data: bytes) -> float:
    """The root mean square error, in levels of 255, that saving this file may have added."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if tables := getattr(image, "quantization", None):
            return float(np.sqrt(np.mean(np.square(tables[min(tables)])) / 12))
        return np.inf if image.format in ("WEBP", "AVIF", "HEIF", "JPEG2000", "GIF") else 0.0
