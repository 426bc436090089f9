"""Pillow's antialiased resize, which fast_image_resize does three times as fast."""

import importlib.util
import math

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # Left, top, right, bottom.

_HAS_FAST_RESIZER = bool(importlib.util.find_spec("cykooz_resizer"))  # Not on Linux on Arm.
_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom"}
_MOST_PIXELS = 2_000_000  # To copy more out of Pillow takes as long as the faster resize saves.


def resize(image: Image.Image, box: Box, size: int, resampling: str, *, fast: bool) -> np.ndarray:
    """A box of an RGB image as uint8 [size, size, 3].

    With `fast`, about one value in 300 differs from Pillow's, by one level in 255.
    """
    if not (fast and _HAS_FAST_RESIZER and image.width * image.height <= _MOST_PIXELS):
        return np.asarray(image.resize((size, size), Image.Resampling[resampling.upper()], box))
    from cykooz_resizer import (
        CropBox,
        FilterType,
        ImageData,
        PixelType,
        ResizeAlg,
        ResizeOptions,
        Resizer,
    )

    image, (left, top, right, bottom) = _trimmed(image, box, size)
    # Its own way into a Pillow image rests on the layout of Pillow's C structs, so it gets a copy.
    pixels = ImageData(*image.size, PixelType.U8x3, image.tobytes())
    algorithm = ResizeAlg.convolution(FilterType[_FILTERS[resampling]])
    # Across and then down, as Pillow goes. In the other order, a fifth of the values would differ.
    for height, crop in (
        (image.height, CropBox(left, 0, right - left, image.height)),
        (size, CropBox(0, top, size, bottom - top)),
    ):
        source, pixels = pixels, ImageData(size, height, PixelType.U8x3)
        Resizer().resize(source, pixels, ResizeOptions(algorithm, crop_box=crop))
    return np.frombuffer(pixels.get_buffer(), np.uint8).reshape(size, size, 3)


def _trimmed(image: Image.Image, box: Box, size: int) -> tuple[Image.Image, Box]:
    """The part of the image that a filter can reach from the box, and the box in that part."""
    left, top, right, bottom = box
    reach = 2 * max((right - left) / size, (bottom - top) / size, 1)
    x, y = (max(math.floor(edge - reach), 0) for edge in (left, top))
    ends = min(math.ceil(right + reach), image.width), min(math.ceil(bottom + reach), image.height)
    part = image if (x, y, *ends) == (0, 0, *image.size) else image.crop((x, y, *ends))
    return part, (left - x, top - y, right - x, bottom - y)
