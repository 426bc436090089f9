"""Brings images of more than 8 bits to 8.

Cameras and microscopes put 10, 12 or 14 bits in a 16-bit file, and seldom say so. The depth is
told from each image alone, so that a file looks the same in training and in prediction.
"""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageFile

_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_STRIP_PIXELS = 2**22
# Pillow keeps the high byte of 16-bit colour. Told the opposite byte order, it keeps the low one.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}


def strips(image: Image.Image, rows: int = 1) -> Iterator[tuple[int, int, int, int]]:
    """Boxes that cover an image, each a multiple of `rows` high, and cheap to copy."""
    step = rows * max(1, _STRIP_PIXELS // (image.width * rows))
    for top in range(0, image.height, step):
        yield 0, top, image.width, min(top + step, image.height)


def _white_level(values: np.ndarray) -> float:
    """The value that stands for white: the top of the smallest usual range that holds them all."""
    peak = float(values.max())
    if values.dtype.kind in "bf":
        return 1 if peak <= 2 else max(255, peak)
    if peak > 255 and not (values % 257).any():  # 8 bits, stretched to 16. It may well be dark.
        return max(_WHITES[-1], peak)
    return next((white for white in _WHITES if peak <= white), peak)


def _to_8_bits(values: np.ndarray, white: float) -> np.ndarray:
    return np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)


def narrow_array(values: np.ndarray) -> np.ndarray:
    """[H, W] or [H, W, channels] as uint8."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16 and values.shape[2:] in ((2,), (4,)):  # Opacity has its own range.
        return np.dstack([narrow_array(values[..., :-1]), narrow_array(values[..., -1])])
    white = _white_level(values)
    return _to_8_bits(values, white if values.dtype == np.uint16 else min(white, 255))


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def narrow_grey(image: Image.Image) -> Image.Image:
    """An image of integers or floats as 8-bit grey, with its transparent value white."""

    def values(box: tuple[int, int, int, int]) -> np.ndarray:
        return np.nan_to_num(np.asarray(image.crop(box)))

    white = max(_white_level(values(box)) for box in strips(image))
    grey = Image.new("L", image.size)
    for box in strips(image):
        part = values(box)
        levels = _to_8_bits(part, white)
        if "transparency" in image.info:
            levels[part == image.info["transparency"]] = 255
        grey.paste(Image.fromarray(levels), box)
    return grey


def load_full_range(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> None:
    """Loads an opened file. 16-bit colour that uses 14 bits or fewer is read twice, to fill 8."""
    low_tiles = [_low_byte_tile(tile) for tile in image.tile]
    image.load()
    if not low_tiles or None in low_tiles:
        return
    if max(np.asarray(image.crop(box))[..., :3].max() for box in strips(image)) >= 64:
        return
    low = reopen()
    low.tile = [tile for tile in low_tiles if tile]

    def values(box: tuple[int, int, int, int]) -> np.ndarray:
        return np.asarray(image.crop(box), np.uint16) << 8 | np.asarray(low.crop(box))

    white = max(_white_level(values(box)[..., :3]) for box in strips(image))
    opaque = max(_white_level(values(box)[..., -1]) for box in strips(image))
    for box in strips(image):
        part = values(box)
        levels = np.dstack([_to_8_bits(part[..., :3], white), _to_8_bits(part[..., 3:], opaque)])
        image.paste(Image.fromarray(levels), box)


def _low_byte_tile(tile: ImageFile._Tile) -> ImageFile._Tile | None:
    """How to read the low bytes of a part of a file, if it is 16-bit colour."""
    layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else [tile.args]
    bands, _, order = str(layout).partition(";")
    if bands not in ("RGB", "RGBA") or order not in _OTHER_ORDER:
        return None
    return tile._replace(args=(f"{bands};{_OTHER_ORDER[order]}", *rest))
