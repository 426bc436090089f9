"""Proposes pairs of sketches that may be copies, in N log N, and how one would lie on the other."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fopro_jax.review.copy_checks import pool
from fopro_jax.review.copy_keypoints import COUNT, TURNS, turn_images

_TABLES, _CHUNK = 10, 2**16
_MIN_OUTLINE_COSINE, _MIN_PATTERN_COSINE = 0.98, 0.93
_MIN_MATCHES, _MAX_MISPLACEMENT, _MAX_ZOOM = 3, 0.04, 2
# [a, b]: the turn that brings a patch whose own turn is b onto one whose own turn is a.
_BETWEEN = np.array(
    [[(a.T @ b == TURNS).all(axis=(1, 2)).argmax() for b in TURNS] for a in TURNS], np.int8
)


class Placements(NamedTuple):
    """P guesses that a query's place p is at `zoom * p + shift` of a known picture, once turned."""

    query: np.ndarray
    known: np.ndarray
    turn: np.ndarray
    zoom: np.ndarray
    shift: np.ndarray  # [P, 2]


def similar_outlines(queries: np.ndarray, known: np.ndarray) -> Iterator[np.ndarray]:
    """SKETCH[Q], SKETCH[N] -> for each turn of the known, int[2, P]: pairs alike at 8 x 8.

    Plain pictures, which have no keypoints, are not turned.
    """
    our_cells, cells = (pool(s["luma"], s["luma"].shape[1] // 8) for s in (queries, known))
    theirs, brightness = _outlines(cells), (our_cells.mean(axis=(1, 2)), cells.mean(axis=(1, 2)))
    ours = theirs if queries is known else _outlines(our_cells)
    yield close_pairs(ours, theirs, _MIN_OUTLINE_COSINE, 4, brightness)
    rows = np.flatnonzero(queries["keypoints"]["scale"][:, 0])
    for back in _BETWEEN[1:, 0]:
        ours = _outlines(turn_images(our_cells[rows], back))
        query, match = close_pairs(ours, theirs, _MIN_OUTLINE_COSINE, 1, tables=_TABLES // 2)
        yield np.stack([rows[query], match])


def matching_keypoints(queries: np.ndarray, known: np.ndarray) -> Placements:
    """SKETCH[Q], SKETCH[N] -> the placements that several matching keypoints agree on.

    Those with the most matches come first. If both are one array, each pair comes once.
    """
    is_one_set, queries, known = queries is known, queries["keypoints"], known["keypoints"]
    ours, theirs = (np.flatnonzero(points["scale"]) for points in (queries, known))
    patterns = queries["pattern"].reshape(-1, 24)[ours]
    others = patterns if is_one_set else known["pattern"].reshape(-1, 24)[theirs]
    first, second = close_pairs(patterns, others, _MIN_PATTERN_COSINE * 127**2, 2)
    (query, at), (match, other_at) = np.divmod(ours[first], COUNT), np.divmod(theirs[second], COUNT)
    turn = _BETWEEN[queries["turn"][query, at], known["turn"][match, other_at]]
    key = (query * len(known) + match) * len(TURNS) + turn
    _, group, sizes = np.unique(key, return_inverse=True, return_counts=True)
    kept = (sizes[group] >= _MIN_MATCHES) & ((query != match) | (not is_one_set))
    a, b = queries[query[kept], at[kept]], known[match[kept], other_at[kept]]
    keys, group = np.unique(key[kept], return_inverse=True)
    there = np.einsum("pij,pj->pi", TURNS[turn[kept]], b["place"].astype(float))
    zoom, shift, votes = _fit(group, a["place"].astype(float), there, b["scale"] / a["scale"])

    order = np.argsort(-votes, kind="stable")
    order = order[((votes >= _MIN_MATCHES) & (zoom < _MAX_ZOOM) & (zoom > 1 / _MAX_ZOOM))[order]]
    pair, turn = np.divmod(keys[order], len(TURNS))
    return Placements(*np.divmod(pair, max(len(known), 1)), turn, zoom[order], shift[order])


def close_pairs(
    queries: np.ndarray,
    known: np.ndarray,
    min_product: float,
    reach: int,
    tie_breaks: tuple[np.ndarray | int, np.ndarray | int] = (0, 0),
    tables: int = _TABLES,
) -> np.ndarray:
    """[Q, D], [N, D] -> int[2, P]: most of the pairs whose dot product is large.

    The known vectors are sorted by random hashes, and a query meets `reach` on each side of its
    own place. So even a million equal vectors cost N log N. `tie_breaks` are bytes that order
    equal hashes. If both are one array, each pair comes once, with its lower row first.
    """
    rng, found = np.random.default_rng(0), [np.zeros(0, np.int64)]
    for _ in range(tables if len(queries) and len(known) else 0):
        planes = rng.standard_normal((known.shape[1], 64), np.float32)
        hashes = _hash(known, planes, tie_breaks[1])
        order = np.argsort(hashes, kind="stable")
        if queries is known:
            rows, places, steps = order, np.arange(len(order)), range(1, reach + 1)
        else:
            places = np.searchsorted(hashes[order], _hash(queries, planes, tie_breaks[0]))
            rows, steps = np.arange(len(queries)), range(-reach, reach)
        for start in range(0, len(rows), _CHUNK):
            ours, near = rows[start : start + _CHUNK], places[start : start + _CHUNK]
            vectors = queries[ours].astype(np.float32)
            for step in steps:
                theirs = order[(near + step) % len(order)]
                close = np.einsum("nd,nd->n", vectors, known[theirs]) > min_product
                pairs = np.stack([ours[close], theirs[close]])
                first, second = np.sort(pairs, axis=0) if queries is known else pairs
                found.append(first * len(known) + second)
        keys = np.sort(np.concatenate(found))  # np.unique hashes, which takes far longer.
        found = [keys[np.diff(keys, prepend=-1) > 0]]
    return np.stack(np.divmod(found[0], max(len(known), 1)))


def _hash(vectors: np.ndarray, planes: np.ndarray, last_byte: np.ndarray | int) -> np.ndarray:
    """[N, D] -> uint64[N]: the side of each plane that a vector is on."""
    parts = np.split(vectors, range(_CHUNK, len(vectors), _CHUNK))
    signs = np.concatenate([np.packbits(part @ planes > 0, axis=1) for part in parts])
    signs[:, -1] = last_byte
    return signs.view(">u8")[:, 0].astype(np.uint64)


def _outlines(cells: np.ndarray) -> np.ndarray:
    """[N, 8, 8] -> unit vectors [N, 65]. The last column gives blank images a direction."""
    outlines = np.ones((len(cells), 65), np.float32)
    outlines[:, :64] = (cells - cells.mean(axis=(1, 2), keepdims=True)).reshape(-1, 64)
    return outlines / np.linalg.norm(outlines, axis=1, keepdims=True)


def _fit(
    group: np.ndarray, here: np.ndarray, there: np.ndarray, zooms: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """there = zoom * here + shift for each group of matches, and how many of them agree.

    Medians give a start that stray matches do not move. Least squares on the rest refines it.
    """
    sizes = np.bincount(group)

    def median(values: np.ndarray) -> np.ndarray:
        return values[np.lexsort((values, group))][np.cumsum(sizes) - (sizes + 1) // 2]

    zoom = median(zooms.astype(float))
    shift = np.stack([median(gaps) for gaps in (there - zoom[group, None] * here).T], axis=1)
    misplacement = np.abs(there - zoom[group, None] * here - shift[group]).max(axis=1)
    agrees = misplacement < _MAX_MISPLACEMENT
    votes = np.bincount(group, agrees)

    def mean(values: np.ndarray) -> np.ndarray:
        sums = [np.bincount(group, agrees * column) for column in values.T]
        return np.stack(sums, axis=1) / np.maximum(votes, 1)[:, None]

    ours, theirs = here - mean(here)[group], there - mean(there)[group]
    prior = 1e-3  # Keypoints that lie close together say less of the zoom than their scales do.
    zoom = (mean(ours * theirs).sum(axis=1) + prior * zoom) / (mean(ours**2).sum(axis=1) + prior)
    return zoom, mean(there) - zoom[:, None] * mean(here), votes
