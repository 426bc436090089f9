"""Finds images that are the same picture, though resized or saved again.

Each image becomes a sketch of 1.5 kB. Hashing proposes pairs, and their sketches decide.
"""

import io

import numpy as np
from PIL import Image
from scipy.sparse import coo_array, csgraph

from fopro_jax.data.images import FORMATS, decode_image

SKETCH = np.dtype(
    [
        ("size", np.int32, 2),
        ("noise", np.float32),
        ("luma", np.uint8, (32, 32)),
        ("chroma", np.uint8, (16, 16, 2)),
    ]
)
SKETCH_RECIPE = "sketch 1"  # Names the cache. Change it when `sketch` changes.
NO_GROUP = -1

# Below this short side, resizing and compression reach into the sketch's single cells.
_SMALL = 64
# How far the cells of two copies may differ, in levels of 255.
_LUMA_TOLERANCE, _CHROMA_TOLERANCE = 15, 10
# Their root mean square difference, as a share of the picture's own contrast.
_RELATIVE_TOLERANCE = 0.1
_TABLES, _NEIGHBOURS, _MIN_COSINE, _CHUNK = 12, 4, 0.98, 4096


def sketch(data: bytes) -> bytes:
    """One SKETCH record for an image file. Raises UnreadableImage."""
    image = decode_image(data, min_side=256)
    small = image.resize((32, 32), Image.Resampling.BILINEAR).convert("YCbCr")
    noise = _compression_noise(data) if min(image.size) < _SMALL else np.inf
    luma, chroma = np.asarray(small)[..., 0], np.asarray(small.reduce(2))[..., 1:]
    return np.array((image.size, noise, luma, chroma), SKETCH).tobytes()


def group_copies(sketches: np.ndarray) -> np.ndarray:
    """SKETCH[N] -> int[N]: the first row of each image's group, or NO_GROUP if it has no copy.

    A row of zeros stands for an unreadable file.
    """
    readable = np.flatnonzero(sketches["size"].all(axis=1))
    first, second = readable[_likely_pairs(sketches["luma"][readable])]
    same = np.zeros(len(first), bool)
    for start in range(0, len(first), _CHUNK):
        part = slice(start, start + _CHUNK)
        same[part] = are_copies(sketches[first[part]], sketches[second[part]])
    links = coo_array((same[same], (first[same], second[same])), shape=(len(sketches),) * 2)
    _, component = csgraph.connected_components(links, directed=False)
    _, leaders, sizes = np.unique(component, return_index=True, return_counts=True)
    return np.where(sizes[component] > 1, leaders[component], NO_GROUP)


def are_copies(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """SKETCH[P], SKETCH[P] -> bool[P].

    The largest difference decides, not the mean: two product shots on white can agree everywhere
    but in a logo, or in the colour of a zip.
    """
    luma = a["luma"].astype(np.float32)
    luma_gap = luma - b["luma"]
    chroma_gap = a["chroma"].astype(np.float32) - b["chroma"]
    side = np.minimum(a["size"], b["size"]).min(axis=1)
    was_resized = (a["size"] != b["size"]).any(axis=1)
    # The smaller a resized copy, the more it is blurred and the coarser its compression.
    slack = np.where(was_resized, np.clip(np.sqrt(2 * _SMALL / side), 1, 2.5), 1)
    cell = np.select([side >= _SMALL, side >= _SMALL * 0.6], [1, 2], 4)
    excess = np.zeros(len(a))
    for width in (1, 2, 4):
        rows = cell == width
        gap, colour_gap = _pool(luma_gap[rows], width), _pool(chroma_gap[rows], width)
        contrast = _pool(luma[rows], width).std(axis=(1, 2)) + 1e-3
        excess[rows] = np.maximum.reduce(
            [
                np.abs(gap).max(axis=(1, 2)) / _LUMA_TOLERANCE,
                np.abs(colour_gap).max(axis=(1, 2, 3)) / _CHROMA_TOLERANCE,
                _rms(gap) / contrast / _RELATIVE_TOLERANCE,
            ]
        )
    # If a small image was not resized, compression must explain all that differs.
    return (excess <= slack) & (was_resized | (_rms(luma_gap) <= a["noise"] + b["noise"]))


def _likely_pairs(luma: np.ndarray) -> np.ndarray:
    """uint8[N, 32, 32] -> int[2, P]: images that lie close when sorted by some random hash.

    Each image meets a fixed number of others, so even a million copies of one picture cost
    N log N. They end up in one chain.
    """
    count, rng = len(luma), np.random.default_rng(0)
    outlines = _pool(luma, 4).reshape(count, 64)
    brightness = outlines.mean(axis=1, keepdims=True)
    # The last column gives a direction to blank images, which have no outline.
    outlines = np.hstack([outlines - brightness, np.ones_like(brightness)])
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True)
    found = [np.zeros(0, np.int64)]
    for _ in range(_TABLES):
        bits = outlines @ rng.standard_normal((65, 64), np.float32) > 0
        order = np.lexsort((brightness[:, 0], np.packbits(bits, axis=1).view(">u8")[:, 0]))
        ordered = outlines[order]
        for step in range(1, _NEIGHBOURS + 1):
            close = np.einsum("nd,nd->n", ordered[:-step], ordered[step:]) > _MIN_COSINE
            low, high = np.sort([order[:-step][close], order[step:][close]], axis=0)
            found.append(low * count + high)
    return np.stack(np.divmod(np.unique(np.concatenate(found)), max(count, 1)))


def _compression_noise(data: bytes) -> float:
    """The root mean square error, in levels of 255, that saving this file may have added."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if tables := getattr(image, "quantization", None):
            return float(np.sqrt(np.mean(np.square(tables[min(tables)])) / 12))
        return np.inf if image.format in ("WEBP", "AVIF", "HEIF", "JPEG2000", "GIF") else 0.0


def _pool(images: np.ndarray, width: int) -> np.ndarray:
    count, side, _, *channels = images.shape
    cells = images.reshape(count, side // width, width, side // width, width, *channels)
    return cells.mean(axis=(2, 4), dtype=np.float32)


def _rms(gaps: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(gaps).mean(axis=(1, 2)))
