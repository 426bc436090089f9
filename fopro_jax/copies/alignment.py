"""Lays one sketch exactly on another, and resamples what they share to one grid.

Places are (y, x) from a picture's centre, in shares of its sides. A box is [(y, x), (from, to)].
"""

from typing import NamedTuple

import numpy as np

GRID = 32  # The cells along each side of a view.
WHOLE = np.array([[-0.5, 0.5], [-0.5, 0.5]])
CENTRES = (np.arange(GRID, dtype=np.float32) + 0.5) / GRID - 0.5
OWN_BLUR, COMMON_BLUR = 0.41, 0.85  # Sigmas, in cells: of a sketch, and of two views compared.

_MIN_SHARED = 0.5  # Of each picture's area.
# In levels of 255: the difference at which a cell counts half, step by step.
_OUTLIER_LEVELS = (12, 12, 5, 5, 5)
_MAX_OUTLIERS, _SETTLED = 0.4, 1e-3
_CLIPPED = 235  # From this level on, a cell may have lost detail to white.


class Overlap(NamedTuple):
    boxes: np.ndarray  # [2, 2, 2]: in the first picture, and in the second.
    blur: np.ndarray  # [2]: what makes both views equally sharp, in shares of the box's sides.


def align(
    a: np.void, b: np.void, zoom: np.ndarray, shift: np.ndarray, inner: np.ndarray = WHOLE
) -> tuple[Overlap, float, float] | None:
    """Refines the guess that the place p of `a` is at `zoom * p + shift` of `b`.

    It takes Gauss-Newton steps on the difference of the two views, with Cauchy weights so that
    a watermark does not pull. None means that the pictures share too little, or differ.
    Only b's box `inner` is compared. It also gives the gain and offset from b's levels to a's.
    """
    gain, offset = 1.0, 0.0
    for step, outlier in enumerate(_OUTLIER_LEVELS):
        if (overlap := _overlap(a, b, zoom, shift, inner)) is None:
            return None
        ours, theirs = views(a["luma"], b["luma"], overlap)
        misfit = (ours - gain * theirs - offset) / outlier
        gain, offset = _tone(ours, theirs, 1 / (1 + misfit**2))
        gap = (ours.clip(max=gain * 255 + offset) - (gain * theirs + offset).clip(max=255)).ravel()
        if step > 1 and np.count_nonzero(np.abs(gap) > outlier) > _MAX_OUTLIERS * gap.size:
            return None
        dy, dx = np.gradient((ours + theirs) / 2, 1 / GRID)
        slopes = np.stack([dy, dx, dy * CENTRES[:, None], dx * CENTRES]).reshape(4, -1)
        weighted = slopes / (1 + (gap / outlier) ** 2)
        change = np.linalg.solve(weighted @ slopes.T + np.eye(4), weighted @ gap).clip(-0.2, 0.2)
        if np.abs(change).max() < _SETTLED:
            break
        box, (move, grow) = overlap.boxes[0], change.reshape(2, 2)
        shift = shift + zoom * (move * (box[:, 1] - box[:, 0]) - grow * box.mean(axis=1))
        zoom = zoom * (1 + grow)
    return overlap and (overlap, gain, offset)


def views(ours: np.ndarray, theirs: np.ndarray, overlap: Overlap) -> tuple[np.ndarray, np.ndarray]:
    """The cells [..., S, S] of two sketches, each as a view of the overlap."""
    (our_box, their_box), blur = overlap
    return view(ours, our_box, blur), view(theirs, their_box, blur)


def view(cells: np.ndarray, box: np.ndarray, blur: np.ndarray) -> np.ndarray:
    """[..., S, S] -> [..., GRID, GRID]. `blur` includes that which the cells already have."""
    count, sides = cells.shape[-1], box[:, 1] - box[:, 0]
    wanted = (0.5 + box[:, :1] + sides[:, None] * (CENTRES + 0.5)) * count
    variance = np.maximum((blur * sides * count) ** 2 - OWN_BLUR**2, 0.2)
    distance = wanted.astype(np.float32)[..., None] - np.arange(0.5, count, dtype=np.float32)
    exponent = distance**2 / (-2 * variance.astype(np.float32)[:, None, None])
    weights = np.exp(np.maximum(exponent, -30))  # Denormal numbers are slow.
    rows, columns = weights / weights.sum(axis=2, keepdims=True)
    return rows @ cells.astype(np.float32) @ columns.T


def _tone(ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The gain and offset that give `theirs` our mean and contrast, where neither is clipped."""
    weights = (weights * (np.maximum(ours, theirs) < _CLIPPED)).ravel() + 1e-6
    cells, weights = np.stack([ours.ravel(), theirs.ravel()]), weights / weights.sum()
    means = cells @ weights
    variances = (cells - means[:, None]) ** 2 @ weights + 1
    gain = np.sqrt(variances[0] / variances[1])
    return gain, means[0] - gain * means[1]


def _overlap(
    a: np.void, b: np.void, zoom: np.ndarray, shift: np.ndarray, inner: np.ndarray
) -> Overlap | None:
    low, high = np.maximum(-0.5, (-0.5 - shift) / zoom), np.minimum(0.5, (0.5 - shift) / zoom)
    if np.maximum(high - low, 0).prod() * min(1, zoom.prod()) < _MIN_SHARED:
        return None
    low, high = np.clip((inner.T - shift) / zoom, low, high)
    # A small image holds less detail than its sketch has cells.
    ours, theirs = (np.minimum(len(s["luma"]), 0.75 * s["size"][::-1]) for s in (a, b))
    blur = COMMON_BLUR / np.minimum(ours, theirs * zoom)
    # The margin keeps a border that only one picture has from bleeding in.
    box = np.stack([low + 1.5 * blur, high - 1.5 * blur], axis=1)
    if (sides := box[:, 1] - box[:, 0]).min() <= 0:
        return None
    return Overlap(np.stack([box, box * zoom[:, None] + shift[:, None]]), blur / sides)
