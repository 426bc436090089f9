"""Small patches of a picture that can be found again after cropping, scaling or turning it."""

import functools
import itertools
import math

import numpy as np
import scipy  # Its modules load when first used, which a rerun never does.
from PIL import Image

COUNT = 40
SMALL = 64  # Below this short side, resizing and compression reach into a sketch's single cells.
KEYPOINT = np.dtype(
    [
        # From the picture's centre, (y, x), in units of the square root of its area.
        ("place", "<f2", 2),
        ("scale", "<f2"),  # In the same units. 0 marks an unused row.
        ("turn", "u1"),  # The one of TURNS that brings the patch to its standard pose.
        ("pattern", "i1", 24),  # The patch in that pose: a vector of length 127.
    ]
)
# The quarter turns and mirror images, as matrices on (y, x). The first changes nothing.
TURNS = np.array(
    [
        np.diag(signs) @ swap
        for swap in (np.eye(2, dtype=int), np.eye(2, dtype=int)[::-1])
        for signs in itertools.product((1, -1), repeat=2)
    ]
)

_SIDE = 96  # Of a square with the area at which a picture is searched.
_SIGMAS = 1.3 * 2 ** (np.arange(8) / 3)
_PATCH = np.linspace(-4, 4, 8)  # In sigmas.
_MIN_STRENGTH, _MIN_COUNT = 1.0, 10
# Photos have less energy at higher frequencies. This evens it out.
_EMPHASIS = np.hypot(*np.indices((5, 5)))


def turn_images(images: np.ndarray, turn: int) -> np.ndarray:
    """Applies TURNS[turn] to [N, H, W, ...]."""
    flip_y, flip_x = TURNS[turn].sum(axis=1)
    return (images.swapaxes(1, 2) if TURNS[turn, 0, 1] else images)[:, ::flip_y, ::flip_x]


def find_keypoints(grey: Image.Image) -> np.ndarray:
    """KEYPOINT[COUNT]: the strongest blobs, as peaks of sigma^4 det(Hessian) in place and scale.

    A plain picture gets none. A turned 6 is a 9, and any two discs are crops of each other.
    """
    keypoints = np.zeros(COUNT, KEYPOINT)
    if _is_two_tone(grey):
        return keypoints
    stretch = np.clip(np.sqrt(grey.width / grey.height), 1 / 4, 4)
    size = round(_SIDE * stretch), round(_SIDE / stretch)
    pixels = np.asarray(grey.resize(size, Image.Resampling.BICUBIC), np.float32)
    levels = _blurs(pixels.shape[0]).mT @ pixels @ _blurs(pixels.shape[1])
    peaks = _strongest_peaks(_blobness(levels))
    if len(peaks) < (_MIN_COUNT if min(grey.size) >= SMALL else 2 * _MIN_COUNT):
        return keypoints
    level, place = peaks[:, 0], peaks[:, 1:] + 1
    sigma = _SIGMAS[0] * (_SIGMAS[1] / _SIGMAS[0]) ** level
    reach = sigma[:, None, None] * _PATCH
    at = (level[:, None, None], place[:, :1, None] + reach.mT, place[:, 1:, None] + reach)
    patches = scipy.ndimage.map_coordinates(
        levels, np.broadcast_arrays(*at), order=1, mode="nearest"
    )

    found = keypoints[: len(peaks)]
    found["place"] = ((place + 0.5) / pixels.shape - 0.5) * extent(np.array(grey.size))
    found["scale"] = sigma / _SIDE
    found["turn"], found["pattern"] = _describe(patches)
    return keypoints


def extent(size: np.ndarray) -> np.ndarray:
    """[..., (width, height)] in pixels -> [..., (height, width)] in the units of keypoints."""
    return size[..., ::-1] / np.sqrt(size.prod(axis=-1, keepdims=True, dtype=float))


@functools.lru_cache(128)
def _blurs(side: int) -> np.ndarray:
    """[S, side, side]: `gaussian_filter` along a row as a matrix, which is five times as fast."""
    impulses = np.eye(side, dtype=np.float32)
    return np.stack([scipy.ndimage.gaussian_filter1d(impulses, x, mode="nearest") for x in _SIGMAS])


def _is_two_tone(grey: Image.Image) -> bool:
    """Whether it is ink on paper, such as a glyph: the tones between lie only on sharp edges."""
    pixels = np.asarray(grey.reduce(max(min(grey.size) // (2 * _SIDE), 1)))
    darkest, contrast = int(pixels.min()), max(int(np.ptp(pixels)), 1)
    between = (pixels > darkest + contrast // 10) & (pixels < darkest + math.ceil(0.9 * contrast))
    if (count := np.count_nonzero(between)) > 0.4 * pixels.size:
        return False
    padded = np.pad(pixels, 1, "edge")
    is_edge = _around(padded, np.maximum) - _around(padded, np.minimum) > 2 * contrast // 5
    return bool(np.count_nonzero(between & is_edge) >= 0.85 * count)


def _around(values: np.ndarray, extreme: np.ufunc) -> np.ndarray:
    """Over each inner sample and its neighbours, so that every axis loses its two ends."""
    for _ in range(values.ndim):
        values = np.moveaxis(extreme(extreme(values[:-2], values[2:]), values[1:-1]), 0, -1)
    return values


def _blobness(levels: np.ndarray) -> np.ndarray:
    """[S, H, W] -> [S, H - 2, W - 2]."""
    count, height, width = levels.shape
    strength = np.empty((count, height, width), np.float32)
    # A flat level is one run in memory, which stays in the cache. The edges wrap, and are cut off.
    for level, own, sigma in zip(levels.reshape(count, -1), strength, _SIGMAS, strict=True):
        down, right = level[width:] - level[:-width], level[1:] - level[:-1]
        yy = (down[width:] - down[:-width])[1:-1]
        xx = (right[1:] - right[:-1])[width:-width]
        across = level[2:] - level[:-2]
        xy = (across[2 * width :] - across[: -2 * width]) / 4
        own.ravel()[width + 1 : -width - 1] = (yy * xx - xy**2) * np.float32(sigma**4)
    return strength[:, 1:-1, 1:-1]


def _strongest_peaks(strength: np.ndarray) -> np.ndarray:
    """[S, H, W] -> [up to COUNT, 3], placed between the samples by a parabola on each axis."""
    around = _around(strength, np.maximum)
    is_peak = (strength[1:-1, 1:-1, 1:-1] == around) & (around > _MIN_STRENGTH)
    peaks = 1 + np.stack(np.unravel_index(np.flatnonzero(is_peak), is_peak.shape), axis=1)
    # Large blobs are favoured, or the letters of a caption would take every place.
    merit = strength[*peaks.T] * _SIGMAS[peaks[:, 0]] ** 2
    peaks = peaks[np.argsort(-merit, kind="stable")[:COUNT]]
    steps = np.eye(3, dtype=int)
    before, after = (strength[*(peaks[:, None] + s).transpose(2, 0, 1)] for s in (-steps, steps))
    return peaks + (after - before) / (
        2 * (2 * strength[*peaks.T][:, None] - before - after) + 1e-6
    )


def _describe(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, 8, 8] -> each patch's turn [K], and its lowest frequencies once turned [K, 24].

    In the standard pose a patch darkens downwards, and less so to the right.
    """
    waves = (patches.reshape(len(patches), -1) @ _cosines()).reshape(-1, len(TURNS), 5, 5)
    turns = np.argmax(2 * waves[..., 1, 0] + waves[..., 0, 1], axis=1)
    patterns = waves[np.arange(len(patches)), turns].reshape(-1, 25)[:, 1:]
    return turns, np.rint(127 * patterns / (np.linalg.norm(patterns, axis=1, keepdims=True) + 1e-6))


@functools.cache
def _cosines() -> np.ndarray:
    """[64, turns * 25]: from a patch to the lowest frequencies of each of its poses."""
    impulses = np.eye(64, dtype=np.float32).reshape(64, 8, 8)
    poses = np.stack([turn_images(impulses, turn) for turn in range(len(TURNS))], axis=1)
    waves = scipy.fft.dctn(poses, axes=(2, 3), norm="ortho")[..., :5, :5] * _EMPHASIS
    return waves.reshape(64, -1).astype(np.float32)
