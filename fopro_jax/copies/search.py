"""Finds images that are the same picture, though resized, turned, cropped, brightened or marked.

Each image becomes a sketch of 4 kB. Hashing proposes pairs, and their sketches decide.
"""

import hashlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from fopro_jax.cache import code_digest
from fopro_jax.copies import candidates, checks
from fopro_jax.copies.keypoints import TURNS, turn_images
from fopro_jax.copies.sketches import Sketches, are_readable
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.formats.value_cache import remember

NO_GROUP = -1

_CHUNK = 2048


def group_copies(
    sketches: np.ndarray | DiskRows, closely: range = range(0), edited: bool = True
) -> np.ndarray:
    """SKETCH[N] -> int[N]: the first row of each image's group, or NO_GROUP if it has no copy.

    A row of zeros stands for an unreadable file. The answer is cached, as it takes most of a rerun.
    The rows `closely` are also searched alone, since hashing misses fewer copies among few.
    Without `edited`, a copy has the same pixels or has only been resized.
    """
    digest = hashlib.sha256(repr((closely, edited)).encode())
    for _, chunk in Sketches.whole(sketches).chunks():
        digest.update(chunk.view(np.uint8).data)
    table = f"copies {code_digest('copies/*.py')}"
    found = remember(table, digest.digest(), lambda: _group(sketches, closely, edited).tobytes())
    return np.frombuffer(found, np.intp).copy()


def _group(sketches: np.ndarray | DiskRows, closely: range, edited: bool) -> np.ndarray:
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and only needed here.

    distinct, twins = _distinct(sketches)
    groups = DisjointSet()  # Of only those that have a copy, since a member takes 300 bytes.

    def are_joined(first: int, second: int) -> bool:
        return first in groups and second in groups and groups.connected(first, second)

    few = np.setdiff1d(twins[closely], -1)
    close = _copies(Sketches(sketches, distinct.rows[few]), lambda *_: False) if len(few) else ()
    pairs = _copies(distinct, are_joined) if edited else _resized(distinct)
    for first, second in itertools.chain(few[list(close)].tolist(), pairs):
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
    sketches: Sketches, is_settled: Callable[[int, int], bool]
) -> Iterator[tuple[int, int]]:
    """Pairs that are copies, but for those settled meanwhile."""
    for turn, pairs in enumerate(candidates.similar_outlines(sketches)):
        for start in range(0, pairs.shape[1], _CHUNK):
            chunk = pairs[:, start : start + _CHUNK]
            ours, theirs = chunk[:, [not is_settled(*pair) for pair in chunk.T.tolist()]]
            same = checks.same_frame(sketches[ours], _turned(sketches[theirs], turn))
            yield from zip(ours[same].tolist(), theirs[same].tolist(), strict=True)
    for placements in candidates.matching_keypoints(sketches):
        for query, match, turn, zoom, shift in zip(*placements, strict=True):
            if not is_settled(query, match) and checks.same_picture(
                sketches[[query]][0], _turned(sketches[[match]], turn)[0], zoom, shift
            ):
                yield query, match


def _resized(sketches: Sketches) -> Iterator[list[int]]:
    """Each with its nearest, if that is it at another size. One copy must not join all frames."""
    pairs = next(candidates.similar_outlines(sketches)).T
    cells = (sketches[x]["luma"] for x in np.array_split(pairs, 1 + len(pairs) // _CHUNK))
    gaps = [np.subtract(x[:, 0], x[:, 1], dtype=np.float32).var(axis=(1, 2)) for x in cells]
    pairs = pairs[np.argsort(np.concatenate(gaps), kind="stable")]
    for pair in pairs[np.unique(pairs, return_index=True)[1] // 2].tolist():
        ours, theirs = sketches[pair][:, None]
        if (ours["size"] != theirs["size"]).any() and checks.same_frame(ours, theirs):
            yield pair


def _turned(sketches: np.ndarray, turn: int) -> np.ndarray:
    """With their cells and size turned. The keypoints stay as they were."""
    turned = sketches.copy()
    for field in ("luma", "chroma"):
        turned[field] = turn_images(sketches[field], turn)
    turned["size"] = sketches["size"] @ np.abs(TURNS[turn])
    return turned
