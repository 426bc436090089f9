"""Finds images that are the same picture, though resized, turned, cropped, framed or written on.

Each image becomes a sketch of 4 kB. Hashing proposes pairs, and their sketches decide.
"""

import hashlib
import io
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from fopro_jax.cache import DECODING, code_digest
from fopro_jax.data.images import FORMATS
from fopro_jax.data.picture import Picture
from fopro_jax.features.products import Product
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.review import copy_checks, copy_search
from fopro_jax.review.copy_keypoints import (
    COUNT,
    KEYPOINT,
    SMALL,
    TURNS,
    find_keypoints,
    turn_images,
)
from fopro_jax.review.copy_search import Sketches

SKETCH = np.dtype(
    [
        ("size", "<i4", 2),
        ("noise", "<f4"),
        ("luma", "u1", (48, 48)),
        ("chroma", "u1", (16, 16, 2)),
        ("keypoints", KEYPOINT, COUNT),
    ]
)
SKETCH_RECIPE = "sketch 2"  # Runs store it with their sketches. Change it when `sketch` changes.
NO_GROUP = -1
DECODE_SIDE = 256  # A JPEG then mostly decodes at the scale that the encoders need.

_CHUNK = 2048

Check = Callable[[np.void, np.void, float, np.ndarray], bool]  # As `same_picture`.


def sketch(picture: Picture) -> bytes:
    """One SKETCH record for an image file. Raises UnreadableImage."""
    image = picture.decoded(DECODE_SIDE)
    small = image.resize((48, 48), Image.Resampling.BILINEAR).convert("YCbCr")
    noise = _compression_noise(picture.data) if min(image.size) < SMALL else np.inf
    luma, chroma = np.asarray(small)[..., 0], np.asarray(small.reduce(3))[..., 1:]
    keypoints = find_keypoints(image.convert("L"))
    return np.array((image.size, noise, luma, chroma, keypoints), SKETCH).tobytes()


_CODE = code_digest(*DECODING, "review/duplicates.py", "review/copy_*.py")
SKETCHES = Product(make=sketch, recipe=f"sketch {_CODE}", python_seconds=1.5e-3)


def group_copies(
    sketches: np.ndarray | DiskRows, check: Check = copy_checks.same_picture
) -> np.ndarray:
    """SKETCH[N] -> int[N]: the first row of each image's group, or NO_GROUP if it has no copy.

    A row of zeros stands for an unreadable file.
    """
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and only needed here.

    distinct, twins = _distinct(sketches)
    groups = DisjointSet()  # Of only those that have a copy, since a member takes 300 bytes.

    def are_joined(first: int, second: int) -> bool:
        return first in groups and second in groups and groups.connected(first, second)

    for first, second in _copies(distinct, distinct, are_joined, check):
        groups.add(first)
        groups.add(second)
        groups.merge(first, second)
    roots = np.append(np.arange(len(distinct)), NO_GROUP)
    roots[list(groups)] = [groups[member] for member in groups]
    roots = roots[twins]
    _, leaders, group, sizes = np.unique(
        roots, return_index=True, return_inverse=True, return_counts=True
    )
    return np.where((sizes[group] > 1) & (roots != NO_GROUP), leaders[group], NO_GROUP)


def find_copies_of(
    queries: np.ndarray, known: np.ndarray, check: Check = copy_checks.same_picture
) -> np.ndarray:
    """SKETCH[Q], SKETCH[N] -> int[Q]: a row of `known` that each query copies, or NO_GROUP."""
    (ours, twins), (theirs, _) = _distinct(queries), _distinct(known)
    found = np.full(len(ours) + 1, NO_GROUP)
    for query, match in _copies(ours, theirs, lambda at, _: found[at] != NO_GROUP, check):
        found[query] = theirs.rows[match]
    return found[twins]


def are_readable(sketches: np.ndarray | DiskRows) -> np.ndarray:
    chunks = Sketches.whole(sketches).chunks()
    return np.concatenate([chunk["size"].all(axis=1) for _, chunk in chunks])


def _distinct(sketches: np.ndarray | DiskRows) -> tuple[Sketches, np.ndarray]:
    """The first of each different sketch, and each row's index in those: -1 if unreadable."""
    readable = Sketches(sketches, np.flatnonzero(are_readable(sketches)))
    digests = [
        b"".join(hashlib.sha256(one).digest()[:16] for one in chunk[:, None].view(np.uint8))
        for _, chunk in readable.chunks()
    ]
    _, firsts, group = np.unique(
        np.frombuffer(b"".join(digests), "V16"), return_index=True, return_inverse=True
    )
    twins, in_order = np.full(len(sketches), -1), np.sort(firsts)
    twins[readable.rows] = np.searchsorted(in_order, firsts[group])
    return Sketches(sketches, readable.rows[in_order]), twins


def _copies(
    queries: Sketches, known: Sketches, is_settled: Callable[[int, int], bool], check: Check
) -> Iterator[tuple[int, int]]:
    """Pairs of a query and a known sketch that are copies, but for those settled meanwhile."""
    for turn, pairs in enumerate(copy_search.similar_outlines(queries, known)):
        for start in range(0, pairs.shape[1], _CHUNK):
            chunk = pairs[:, start : start + _CHUNK]
            ours, theirs = chunk[:, [not is_settled(*pair) for pair in chunk.T.tolist()]]
            same = copy_checks.same_frame(queries[ours], _turned(known[theirs], turn))
            yield from zip(ours[same].tolist(), theirs[same].tolist(), strict=True)
    for placements in copy_search.matching_keypoints(queries, known):
        for query, match, turn, zoom, shift in zip(*placements, strict=True):
            if not is_settled(query, match) and check(
                queries[[query]][0], _turned(known[[match]], turn)[0], zoom, shift
            ):
                yield query, match


def _turned(sketches: np.ndarray, turn: int) -> np.ndarray:
    """With their cells and size turned. The keypoints stay as they were."""
    turned = sketches.copy()
    for field in ("luma", "chroma"):
        turned[field] = turn_images(sketches[field], turn)
    turned["size"] = sketches["size"] @ np.abs(TURNS[turn])
    return turned


def _compression_noise(data: bytes) -> float:
    """The root mean square error, in levels of 255, that saving this file may have added."""
    with Image.open(io.BytesIO(data), formats=FORMATS) as image:
        if tables := getattr(image, "quantization", None):
            return float(np.sqrt(np.mean(np.square(tables[min(tables)])) / 12))
        return np.inf if image.format in ("WEBP", "AVIF", "HEIF", "JPEG2000", "GIF") else 0.0
