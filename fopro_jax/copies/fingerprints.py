"""What a model keeps to know its pictures again: enough to match a copy, too little to show one.

A fingerprint has a 128-bit hash of the whole picture, its mean colour, and the places and scales
of its keypoints, without their patches. With no pixels to check, it misses more crops than the
search does, and may take a second shot of one scene for a copy.
"""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy  # Its modules load when first used.
from threadpoolctl import threadpool_limits

from fopro_jax.copies.keypoints import COUNT, TURNS, turn_images
from fopro_jax.copies.sketches import SKETCH_RECIPE
from fopro_jax.cpu import usable_cores

FINGERPRINT = np.dtype(
    [("hash", "<u8", 2), ("colour", "u1", 3), ("place", "<f2", (COUNT, 2)), ("scale", "<f2", COUNT)]
)
# Models store it with their fingerprints. Change it when `fingerprints` changes.
FINGERPRINT_RECIPE = f"fingerprint 1 of {SKETCH_RECIPE}"

_FREQUENCIES, _BITS = 16, 128
_FEW_FLIPS, _MAX_FLIPS, _MAX_COLOUR_GAP = 3, 12, 4
_LEAD, _MAX_RIVALS = 16, 3  # In flips. Rivals include the match itself, and its known copies.
_KNOWN_CORNERS, _QUERY_CORNERS = 9, 13  # How many of the strongest keypoints form triangles.
_SHAPE_TOLERANCE, _ANGLE_TOLERANCE, _SCALE_TOLERANCE = 0.03, 0.5, 0.2
_MAX_MISPLACEMENT, _MIN_MATCHES = 0.004, 10
_CHUNK = 32


def fingerprints(sketches: np.ndarray) -> np.ndarray:
    """SKETCH[N] -> FINGERPRINT[N]."""
    prints = np.zeros(len(sketches), FINGERPRINT)
    for start in range(0, len(sketches), _CHUNK):
        prints["hash"][start : start + _CHUNK] = _hash(sketches["luma"][start : start + _CHUNK])
    prints["colour"] = np.column_stack([sketches[k].mean(axis=(1, 2)) for k in ("luma", "chroma")])
    prints["place"], prints["scale"] = (sketches["keypoints"][k] for k in ("place", "scale"))
    return prints


def are_copies(sketches: np.ndarray, known: np.ndarray) -> np.ndarray:
    """SKETCH[Q], FINGERPRINT[N] -> bool[Q]: which show one of the known pictures."""
    shapes, owners, bases = _triangles(known, _KNOWN_CORNERS)
    index = functools.partial(scipy.spatial.KDTree, leafsize=64, balanced_tree=False)
    order = index(shapes).indices  # With each leaf together in memory, a search takes half as long.
    tree, owners, bases = index(shapes[order]), owners[order], bases[order]

    def match(chunk: np.ndarray) -> np.ndarray:
        prints = fingerprints(chunk)
        is_copy = _match_hashes(chunk["luma"], prints, known)
        our_shapes, rows, our_bases = _triangles(prints, _QUERY_CORNERS)
        distances, nearest = tree.query(our_shapes, distance_upper_bound=1)
        ours = np.flatnonzero(np.isfinite(distances) & ~is_copy[rows])
        theirs = nearest[ours]
        matches = _count_matches(
            prints[rows[ours]], our_bases[ours], known[owners[theirs]], bases[theirs]
        )
        is_copy[rows[ours[matches >= _MIN_MATCHES]]] = True
        return is_copy

    chunks = (sketches[start : start + _CHUNK] for start in range(0, len(sketches), _CHUNK))
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(usable_cores(8)) as pool:
        found = np.concatenate([np.zeros(0, bool), *pool.map(match, chunks)])
    return found & sketches["size"].all(axis=1)


def _hash(luma: np.ndarray) -> np.ndarray:
    """[N, 48, 48] -> uint64[N, 2]: the signs of random sums of the lowest frequencies."""
    waves = scipy.fft.dctn(luma - luma[:, :1, :1].astype(float), axes=(1, 2))
    # Photos have less energy at higher frequencies. This evens it out, and leaves out the mean.
    waves = waves[:, :_FREQUENCIES, :_FREQUENCIES] * np.hypot(*np.indices((_FREQUENCIES,) * 2))
    return np.packbits(waves.reshape(len(luma), -1) @ _planes() > 0, axis=1).view("<u8")


@functools.cache
def _planes() -> np.ndarray:
    """Stored hashes rest on these, and NumPy keeps only RandomState's numbers the same for ever."""
    return np.random.RandomState(0).standard_normal((_FREQUENCIES**2, _BITS))


def _match_hashes(luma: np.ndarray, prints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """bool[Q]: whether a known hash is all but the same, or is close and well ahead of the rest.

    Among look-alikes, such as digits, close is not enough. Plain pictures are not turned.
    """
    turned = np.stack([_hash(turn_images(luma, turn)) for turn in range(len(TURNS))], axis=1)
    colours, found = known["colour"].astype(np.int16), []
    for hashes, one in zip(turned, prints, strict=True):
        alike = known[np.abs(colours - one["colour"]).max(axis=1) <= _MAX_COLOUR_GAP]
        flips = _flips(hashes, alike)
        is_detailed = (one["scale"][0] > 0) | (alike["scale"][:, 0] > 0)
        best = flips[:, is_detailed].min(initial=_BITS)
        is_ahead = best <= _MAX_FLIPS and (
            np.sum(_flips(hashes, known).min(axis=0) < best + _LEAD) <= _MAX_RIVALS
        )
        found.append(is_ahead or flips[0].min(initial=_BITS) <= _FEW_FLIPS)
    return np.array(found)


def _flips(hashes: np.ndarray, prints: np.ndarray) -> np.ndarray:
    """uint64[T, 2], FINGERPRINT[N] -> int[T, N]: Hamming distances."""
    return np.bitwise_count(hashes[:, None] ^ prints["hash"]).sum(axis=2)


def _triangles(prints: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The T triangles of each picture's `count` strongest keypoints, as star charts are matched.

    Returns:
        [T, 6]: their shapes, in tolerances. Cropping, scaling and TURNS leave these the same.
        [T]: the row of each one's picture.
        complex[T, 3]: their corners, with the longest side's ends first.
    """
    triples = np.array(list(itertools.combinations(range(count), 3)))
    rows, which = np.nonzero(prints["scale"][:, triples].all(axis=2))
    at = rows[:, None], triples[which]
    corners, scales = _points(prints)[at], prints["scale"][at].astype(np.float32)
    opposite = np.abs(np.roll(corners, 1, axis=1) - np.roll(corners, 2, axis=1))
    order, is_wide = np.argsort(opposite, axis=1), opposite.min(axis=1) > _MAX_MISPLACEMENT
    corners, scales = (np.take_along_axis(x, order, axis=1)[is_wide] for x in (corners, scales))
    base = corners[:, 1] - corners[:, 0]
    apex = (corners[:, 2] - corners[:, 0]) / base
    shapes = [
        apex.real / _SHAPE_TOLERANCE,
        np.abs(apex.imag) / _SHAPE_TOLERANCE,
        np.abs(np.angle(base**4)) / 4 / _ANGLE_TOLERANCE,
        np.log(scales / np.abs(base)[:, None]) / _SCALE_TOLERANCE,
    ]
    return np.column_stack(shapes), rows[is_wide], corners


def _count_matches(
    ours: np.ndarray, our_corners: np.ndarray, theirs: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """int[P]: how many keypoints of each pair coincide, once its two triangles do."""
    here, our_scales = _relative_to(our_corners, ours)
    there, scales = _relative_to(corners, theirs)
    reach = _MAX_MISPLACEMENT / np.abs(corners[:, 1] - corners[:, 0])
    matches = np.zeros(len(here), int)
    for place, scale in zip(here.T, our_scales.T, strict=True):
        pairs, near = np.divmod(np.flatnonzero(abs(there - place[:, None]) < reach[:, None]), COUNT)
        is_alike = abs(scale[pairs] - scales[pairs, near]) < _SCALE_TOLERANCE * scales[pairs, near]
        matches[pairs[is_alike]] += 1  # Once for a pair, however often it is listed.
    return matches


def _relative_to(corners: np.ndarray, prints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Places and scales [P, COUNT], where each triangle's base is 0 to 1 and its apex is above."""
    origin, base = corners[:, :1], corners[:, 1:2] - corners[:, :1]
    places, apex = (_points(prints) - origin) / base, (corners[:, 2:] - origin) / base
    return np.where(apex.imag < 0, places.conj(), places), prints["scale"] / np.abs(base)


def _points(prints: np.ndarray) -> np.ndarray:
    """complex[N, COUNT]."""
    return prints["place"].astype(np.float32).view(np.complex64)[..., 0]
