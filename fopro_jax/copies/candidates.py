"""Proposes pairs of sketches that may be copies, and how one would lie on the other.

Vectors are sorted by random hashes, and each meets a few on either side of its own place. So even
a million equal vectors cost N log N. The keypoints of a large set are sorted on disk.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fopro_jax.copies.keypoints import COUNT, TURNS, turn_images
from fopro_jax.copies.sketches import PICTURES_IN_MEMORY, Sketches
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.formats.piles import deal

_TABLES, _CHUNK = 10, 2**13
_PATTERN = np.dtype([("id", "<i8"), ("hash", "<u8"), ("pattern", "i1", 24)])
_MIN_OUTLINE_COSINE, _MIN_PATTERN_PRODUCT = 0.98, 0.86 * 127**2
_MIN_MATCHES, _MAX_MISPLACEMENT, _MAX_ZOOM, _MAX_ANGLE = 3, 0.04, 2, np.radians(25)
# [a, b]: the turn that brings a patch whose own turn is b onto one whose own turn is a.
_BETWEEN = np.array(
    [[(a.T @ b == TURNS).all(axis=(1, 2)).argmax() for b in TURNS] for a in TURNS], np.int8
)


class Placements(NamedTuple):
    """P guesses that a query's place p is at `zoom * p + shift` of a known picture, once turned."""

    query: np.ndarray
    known: np.ndarray
    turn: np.ndarray
    zoom: np.ndarray  # Places are complex, y + ix, so it also rotates.
    shift: np.ndarray


def similar_outlines(sketches: Sketches) -> Iterator[np.ndarray]:
    """For each turn of the second, int[2, P]: the pairs that are alike at 8 x 8.

    Plain pictures, which have no keypoints, are not turned.
    """
    outlines, brightness, has_keypoints = _outlines(sketches)
    yield close_pairs(outlines, _MIN_OUTLINE_COSINE, 4, _TABLES, brightness)
    rows, cells = np.flatnonzero(has_keypoints), np.arange(64).reshape(1, 8, 8)
    for back in _BETWEEN[1:, 0]:
        turned = np.ix_(rows, np.append(turn_images(cells, back), 64))
        both = np.concatenate([outlines[turned], outlines])
        query, match = close_pairs(both, _MIN_OUTLINE_COSINE, 2, _TABLES // 2)
        is_mixed = (query < len(rows)) & (match >= len(rows))
        yield np.stack([rows[query[is_mixed]], match[is_mixed] - len(rows)])


def matching_keypoints(sketches: Sketches) -> Iterator[Placements]:
    """The placements that several matching keypoints agree on, a part at a time."""
    turns = _turns(sketches)
    for first, second in _matches_within(sketches):
        turn = _BETWEEN[turns[first], turns[second]]
        keys = (first // COUNT * len(sketches) + second // COUNT) * len(TURNS) + turn
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        kept = sizes[group] >= _MIN_MATCHES
        a, b = _keypoints(sketches, first[kept]), _keypoints(sketches, second[kept])
        keys, group = np.unique(keys[kept], return_inverse=True)
        there = np.einsum("pij,pj->pi", TURNS[turn[kept]], b["place"].astype(float)) @ [1, 1j]
        zoom, shift, votes = _fit(group, a["place"] @ [1, 1j], there, b["scale"] / a["scale"])

        is_likely = (votes >= _MIN_MATCHES) & (abs(np.log(abs(zoom))) < np.log(_MAX_ZOOM))
        is_likely &= abs(np.angle(zoom)) < _MAX_ANGLE
        order = np.argsort(-votes, kind="stable")
        order = order[is_likely[order]]
        pair, turn = np.divmod(keys[order], len(TURNS))
        yield Placements(*np.divmod(pair, len(sketches)), turn, zoom[order], shift[order])


def close_pairs(
    vectors: np.ndarray, min_product: float, reach: int, tables: int, ties: np.ndarray | int = 0
) -> np.ndarray:
    """[N, D] -> int[2, P]: most of the pairs whose dot product is large, the lower row first.

    Each meets `reach` others on either side. The bytes of `ties` order equal hashes.
    """
    keys = np.zeros(0, np.int64)
    for planes in _planes(vectors.shape[1], tables if len(vectors) else 0):
        first, second = _close_within(vectors, _hash(vectors, planes, ties), min_product, reach)
        keys = _without_repeats(np.append(keys, first * len(vectors) + second))
    return np.stack(np.divmod(keys, max(len(vectors), 1)))


def _matches_within(sketches: Sketches) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`close_pairs` of all keypoints, by their ids. Those of two pictures come in one part."""
    count, ids = 1 + len(sketches) // PICTURES_IN_MEMORY, len(sketches) * COUNT
    sample = _patterns(sketches[:: 8 * count])["pattern"]  # For piles of about one size.
    # Each table reads all the patterns, which are a third of the sketches.
    chunks = (_patterns(chunk, start) for start, chunk in sketches.chunks())
    patterns = DiskRows.collect(chunks, (), _PATTERN)

    def by_hash(planes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        edges = np.sort(_hash(sample, planes))[:: 1 + len(sample) // count][1:]
        for start in range(0, len(patterns), PICTURES_IN_MEMORY * COUNT):
            chunk = patterns[start : start + PICTURES_IN_MEMORY * COUNT]
            chunk["hash"] = _hash(chunk["pattern"], planes)
            yield chunk, np.searchsorted(edges, chunk["hash"])

    def by_pictures() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for planes in _planes(24, _TABLES):
            for pile in deal(by_hash(planes), count):
                pairs = pile["id"][
                    _close_within(pile["pattern"], pile["hash"], _MIN_PATTERN_PRODUCT, 2)
                ]
                first, second = pairs[:, pairs[0] // COUNT != pairs[1] // COUNT]
                yield first * ids + second, (first // COUNT + second // COUNT) % count

    return (np.divmod(_without_repeats(keys), ids) for keys in deal(by_pictures(), count))


def _close_within(
    vectors: np.ndarray, hashes: np.ndarray, min_product: float, reach: int
) -> np.ndarray:
    """int[2, P]: the close pairs among neighbours by hash, with the lower row first."""
    order, found = np.argsort(hashes, kind="stable"), []
    for start in range(0, len(order), _CHUNK):
        rows = order.take(np.arange(start, min(start + _CHUNK, len(order)) + reach), mode="wrap")
        near = vectors[rows].astype(np.float32, copy=False)
        for step in range(1, reach + 1):
            products = np.einsum("nd,nd->n", near[:-reach], near[step:][: len(rows) - reach])
            close = np.flatnonzero(products > min_product)
            ours, theirs = rows[close], rows[close + step]
            found.append([np.minimum(ours, theirs), np.maximum(ours, theirs)])
    return np.concatenate(found, axis=1)


def _planes(width: int, tables: int) -> Iterable[np.ndarray]:
    return np.random.default_rng(0).standard_normal((tables, width, 64), np.float32)


def _hash(vectors: np.ndarray, planes: np.ndarray, last_byte: np.ndarray | int = 0) -> np.ndarray:
    """[N, D] -> uint64[N]: the side of each plane that a vector is on."""
    parts = np.split(vectors, range(_CHUNK, len(vectors), _CHUNK))
    signs = np.concatenate([np.packbits(part.astype(np.float32) @ planes > 0) for part in parts])
    signs[7::8] = last_byte
    return signs.view(">u8").astype(np.uint64)


def _without_repeats(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)  # np.unique hashes, which takes far longer.
    return keys[np.diff(keys, prepend=-1) > 0]


def _outlines(sketches: Sketches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Unit vectors [N, 65] of 8 x 8 cells, mean brightness [N], and which have keypoints [N].

    The last column gives blank images a direction.
    """
    outlines, brightness = np.ones((len(sketches), 65), np.float32), np.zeros(len(sketches))
    has_keypoints = np.zeros(len(sketches), bool)
    for start, chunk in sketches.chunks():
        rows, side = slice(start, start + len(chunk)), chunk["luma"].shape[1] // 8
        bands = chunk["luma"].reshape(len(chunk), 8, side, 8 * side).sum(axis=2, dtype=np.uint16)
        cells = bands.reshape(len(chunk), 64, side).sum(axis=2, dtype=np.float32) / side**2
        brightness[rows] = means = cells.mean(axis=1)
        outlines[rows, :64] = cells - means[:, None]
        outlines[rows] /= np.linalg.norm(outlines[rows], axis=1, keepdims=True)
        has_keypoints[rows] = chunk["keypoints"]["scale"][:, 0] > 0
    return outlines.astype(np.float16), brightness, has_keypoints


def _patterns(chunk: np.ndarray, start: int = 0) -> np.ndarray:
    """SKETCH[N] from row `start` on -> _PATTERN[K]. An id is row * COUNT + place in the sketch."""
    is_used = chunk["keypoints"]["scale"] != 0
    patterns = np.zeros(np.count_nonzero(is_used), _PATTERN)
    patterns["id"] = start * COUNT + np.flatnonzero(is_used)
    patterns["pattern"] = chunk["keypoints"]["pattern"][is_used]
    return patterns


def _turns(sketches: Sketches) -> np.ndarray:
    """Of every keypoint, by id."""
    return np.concatenate([chunk["keypoints"]["turn"].flatten() for _, chunk in sketches.chunks()])


def _keypoints(sketches: Sketches, ids: np.ndarray) -> np.ndarray:
    found = []
    for part in np.split(ids, range(_CHUNK, len(ids), _CHUNK)):
        rows, at = np.unique(part // COUNT, return_inverse=True)
        found.append(sketches[rows]["keypoints"][at, part % COUNT])
    return np.concatenate(found)


def _fit(
    group: np.ndarray, here: np.ndarray, there: np.ndarray, zooms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """there = zoom * here + shift for each group of matches, and how many of them agree.

    Medians give a start that stray matches do not move. Least squares on the rest refines it.
    """
    sizes = np.bincount(group)

    def median(values: np.ndarray) -> np.ndarray:
        return values[np.lexsort((values, group))][np.cumsum(sizes) - (sizes + 1) // 2]

    def centred(places: np.ndarray) -> np.ndarray:
        return places - (median(places.real) + 1j * median(places.imag))[group]

    angles = np.angle(centred(there) * centred(here).conj())
    zoom = median(zooms.astype(float)) * np.exp(1j * median(angles))
    agrees = abs(centred(there - zoom[group] * here)) < _MAX_MISPLACEMENT
    votes = np.bincount(group, agrees)

    def mean(values: np.ndarray) -> np.ndarray:
        real, imag = (np.bincount(group, agrees * part) for part in (values.real, values.imag))
        return (real + 1j * imag) / np.maximum(votes, 1)

    ours, theirs = here - mean(here)[group], there - mean(there)[group]
    prior = 1e-3  # Keypoints that lie close together say less of the zoom than their scales do.
    zoom = (mean(ours.conj() * theirs) + prior * zoom) / (mean(abs(ours) ** 2) + prior)
    return zoom, mean(there) - zoom * mean(here), votes
