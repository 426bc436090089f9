"""Decides whether two sketches show the same picture. Differences are in levels of 255."""

import numpy as np
import scipy  # Its modules load when first used, which a rerun never does.

from fopro_jax.copies.alignment import (
    CENTRES,
    COMMON_BLUR,
    GRID,
    OWN_BLUR,
    WHOLE,
    Overlap,
    align,
    view,
    views,
)
from fopro_jax.copies.keypoints import SMALL, extent

_LUMA_TOLERANCE, _CHROMA_TOLERANCE = 15, 10  # For the largest difference between two cells.
_RELATIVE_TOLERANCE = 0.1  # For their root mean square, as a share of the picture's contrast.

_FLAT = 3  # Less texture than this is noise.
_TEXTURE_TOLERANCE = 0.25  # What a copy may differ by around a cell, as a share of its texture.
_MEAN_LUMA_TOLERANCE, _MEAN_CHROMA_TOLERANCE = 1.3, 2  # Away from marks.
# The shares of all cells, and of the textured ones away from marks, whose texture must agree.
_MIN_CONFIRMED, _MIN_AGREEMENT = 0.15, 0.87
_MAX_MARKED = 0.3
_MIN_ELONGATION = 2.5  # Of a line of text.
# Smaller changes are not undone, since two frames of a video differ by as much.
_MIN_ANGLE, _MIN_TONE_CHANGE = np.radians(2), 6
_MAX_TONE_CHANGE = 80
_TONED_LEEWAY = 1.5  # Clipping at white can only be guessed from a sketch.
_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]])  # From YCbCr.


def same_frame(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """SKETCH[P], SKETCH[P] -> bool[P]: whether they differ only by resizing and compression.

    The largest difference decides, not the mean: two product shots on white can agree everywhere
    but in a logo, or in the colour of a zip.
    """
    luma, other = (view(s["luma"], WHOLE, np.full(2, OWN_BLUR / GRID)) for s in (a, b))
    luma_gap = luma - other
    chroma_gap = a["chroma"].astype(np.float32) - b["chroma"]
    side = np.minimum(a["size"], b["size"]).min(axis=1)
    was_resized = (a["size"] != b["size"]).any(axis=1)
    slack = np.where(was_resized, _slack(side), 1)
    cell = np.select([side >= SMALL, side >= SMALL * 0.6], [1, 2], 4)
    excess = np.zeros(len(a))
    for width in (1, 2, 4):
        rows = cell == width
        gap, colour_gap = pool(luma_gap[rows], width), pool(chroma_gap[rows], width)
        contrast = pool(luma[rows], width).std(axis=(1, 2)) + 1e-3
        excess[rows] = np.maximum.reduce(
            [
                np.abs(gap).max(axis=(1, 2)) / _LUMA_TOLERANCE,
                np.abs(colour_gap).max(axis=(1, 2, 3)) / _CHROMA_TOLERANCE,
                _rms(gap) / contrast / _RELATIVE_TOLERANCE,
            ]
        )
    # If a small image was not resized, compression must explain all that differs.
    return (excess <= slack) & (was_resized | (_rms(luma_gap) <= a["noise"] + b["noise"]))


def same_picture(a: np.void, b: np.void, zoom: complex, shift: complex) -> bool:
    """Whether two sketches agree in fine detail where they overlap, but for marks such as text.

    The place p of `a` is near `zoom * p + shift` of `b`, as y + ix in the units of keypoints.
    """
    our_sides, sides = extent(a["size"]), extent(b["size"])
    inner, angle = WHOLE, float(np.angle(zoom))
    is_large = min(*a["size"], *b["size"]) >= SMALL  # Once adjusted, small look-alikes would agree.
    if is_large and abs(angle) > _MIN_ANGLE:
        (b, inner), shift = _rotated_back(b, angle), shift * abs(zoom) / zoom
    guess = abs(zoom) * our_sides / sides, np.array([shift.real, shift.imag]) / sides
    if (aligned := align(a, b, *guess, inner)) is None:
        return False
    overlap, gain, offset = aligned
    change = max(abs((gain - 1) * level + offset) for level in (64, 192))
    if not (is_large and _MIN_TONE_CHANGE < change < _MAX_TONE_CHANGE):
        return _agree(a, b, overlap)
    # The darker is brightened, since what was clipped at white cannot be darkened again.
    is_darker = gain * 255 + offset > 255
    pair = (a, _toned(b, gain, offset)) if is_darker else (_toned(a, 1 / gain, -offset / gain), b)
    return _agree(*pair, overlap, _TONED_LEEWAY) or _agree(a, b, overlap)


def _rotated_back(sketch: np.void, angle: float) -> tuple[np.void, np.ndarray]:
    """The sketch with its cells rotated about the centre, and a box that they still fill."""
    cos, sin, sides, upright = np.cos(angle), np.sin(angle), extent(sketch["size"]), sketch.copy()
    matrix = np.array([[cos, -sin], [sin, cos]]) * sides / sides[:, None]
    for cells in (upright["luma"], *np.moveaxis(upright["chroma"], 2, 0)):
        offset = (1 - matrix.sum(axis=1)) * (len(cells) - 1) / 2
        cells[:] = scipy.ndimage.affine_transform(cells, matrix, offset, mode="mirror")
    return upright, WHOLE / np.abs(matrix).sum(axis=1, keepdims=True)


def _toned(sketch: np.void, gain: float, offset: float) -> np.void:
    """As if each of red, green and blue had become `gain * level + offset`."""
    chroma = sketch["chroma"].repeat(3, axis=0).repeat(3, axis=1) - 128.0
    colours = gain * np.dstack([sketch["luma"], chroma]) @ _TO_RGB.T + offset
    cells, toned = colours.clip(0, 255) @ np.linalg.inv(_TO_RGB).T, sketch.copy()
    toned["luma"], toned["chroma"] = cells[..., 0] + 0.5, pool(cells[None, ..., 1:], 3)[0] + 128
    return toned


def _agree(a: np.void, b: np.void, overlap: Overlap, leeway: float = 1) -> bool:
    ours, theirs = views(a["luma"], b["luma"], overlap)
    gap, texture = ours - theirs, np.minimum(_texture(ours), _texture(theirs))
    slack = _slack(min(*a["size"], *b["size"]))
    colour_gap = _colour_gap(a, b, overlap) / slack
    differs = np.abs(gap) > 2 * (_FLAT + _TEXTURE_TOLERANCE * texture)
    differs |= colour_gap > _CHROMA_TOLERANCE
    clear = ~scipy.ndimage.maximum_filter(differs, 3)
    textured = clear & (texture > _FLAT)
    confirmed = textured & (_texture(gap) < _TEXTURE_TOLERANCE * texture)
    return bool(
        confirmed.sum() > max(_MIN_CONFIRMED * GRID**2, _MIN_AGREEMENT * textured.sum())
        and np.abs(gap[clear]).mean() < _MEAN_LUMA_TOLERANCE * slack * leeway
        and colour_gap[clear].mean() < _MEAN_CHROMA_TOLERANCE
        and differs.mean() < _MAX_MARKED
        and _are_marks(differs, gap, colour_gap)
    )


def _colour_gap(a: np.void, b: np.void, overlap: Overlap) -> np.ndarray:
    """[GRID, GRID]. Colour has fewer cells than brightness, and needs more blur to compare."""
    least = COMMON_BLUR / len(a["chroma"]) / np.ptp(overlap.boxes, axis=2).min(axis=0)
    blurred = overlap._replace(blur=np.maximum(overlap.blur, least))
    ours, theirs = views(a["chroma"].transpose(2, 0, 1), b["chroma"].transpose(2, 0, 1), blurred)
    return np.abs(ours - theirs).max(axis=0)


def _are_marks(differs: np.ndarray, gap: np.ndarray, colour_gap: np.ndarray) -> bool:
    """Whether all that differs is logos in corners, captions along edges, and lines of ink."""
    # The faint parts of a watermark show its shape.
    shows = differs | (np.abs(gap) > 2 * _FLAT)
    patches, _ = scipy.ndimage.label(scipy.ndimage.maximum_filter(shows, 3), np.ones((3, 3)))
    inner = []
    for patch in np.unique(patches[differs]):
        cells = shows & (patches == patch)
        offset = np.abs(CENTRES[np.argwhere(cells)].mean(axis=0))
        is_speck = cells.sum() <= 4 and np.abs(gap[cells]).max() <= _LUMA_TOLERANCE
        if not (is_speck or offset.min() > 0.25 or (offset.max() > 0.3 and _is_line(cells))):
            inner.append(cells)
    # White letters show only where the picture is dark, so one line may come in pieces.
    return all(_is_ink(cells, gap, colour_gap) for cells in inner) and (
        all(map(_is_line, inner)) or _is_line(np.any(inner, axis=0))
    )


def _is_line(cells: np.ndarray) -> bool:
    spread = np.cov(np.argwhere(cells).T, bias=True) + np.eye(2) / 12
    across, along = np.linalg.eigvalsh(spread)
    return bool(along > _MIN_ELONGATION**2 * across)


def _is_ink(cells: np.ndarray, gap: np.ndarray, colour_gap: np.ndarray) -> bool:
    """Ink only lightens or only darkens. Two prints differ both ways, and two dyes in colour."""
    change = np.abs(gap[cells]).sum()
    return bool(abs(gap[cells].sum()) > 0.8 * change and colour_gap[cells].sum() < 0.5 * change)


def _slack(side: np.ndarray) -> np.ndarray:
    """The smaller a resized copy, the more it is blurred and the coarser its compression."""
    return np.clip(np.sqrt(2 * SMALL / side), 1, 2.5)


def _texture(cells: np.ndarray) -> np.ndarray:
    """The standard deviation around each cell."""
    mean, square = scipy.ndimage.uniform_filter(np.stack([cells, cells**2], dtype=float), (1, 3, 3))
    return np.sqrt(np.maximum(square - mean**2, 0))


def pool(images: np.ndarray, width: int) -> np.ndarray:
    count, side, _, *channels = images.shape
    cells = images.reshape(count, side // width, width, side // width, width, *channels)
    return cells.mean(axis=(2, 4), dtype=np.float32)


def _rms(gaps: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(gaps).mean(axis=(1, 2)))
