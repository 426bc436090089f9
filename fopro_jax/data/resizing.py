"""Pillow's antialiased resize, which fast_image_resize does three times as fast."""

import importlib.util
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]  # Left, top, right, bottom.

_HAS_FAST_RESIZER = bool(importlib.util.find_spec("cykooz_resizer"))  # Not on Linux on Arm.
_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom"}
_MOST_PIXELS = 2_000_000  # To copy more out of Pillow takes as long as the faster resize saves.


class Cut(NamedTuple):
    box: Box
    mirrored: bool = False


def resize(image: Image.Image, cuts: Sequence[Cut], size: int, resampling: str) -> list[np.ndarray]:
    """Each cut of an RGB image as uint8 [size, size, 3].

    About one value in 300 differs from Pillow's, by one level in 255.
    """
    boxes = [cut.box for cut in cuts]
    if _HAS_FAST_RESIZER and image.width * image.height <= _MOST_PIXELS:
        views = _resize_fast(image, boxes, size, resampling)
    else:
        kind = Image.Resampling[resampling.upper()]
        views = [image.resize((size, size), kind, box) for box in boxes]
    views = [
        view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if cut.mirrored else view
        for view, cut in zip(views, cuts, strict=True)
    ]
    return [np.ndarray((size, size, 3), np.uint8, view.tobytes("raw", "RGB")) for view in views]


def _resize_fast(
    image: Image.Image, boxes: Sequence[Box], size: int, resampling: str
) -> list[Image.Image]:
    """In RGBX, which is how Pillow holds pixels and what suits vector instructions."""
    from cykooz_resizer import (
        CropBox,
        FilterType,
        ImageData,
        PixelType,
        ResizeAlg,
        ResizeOptions,
        Resizer,
    )

    algorithm = ResizeAlg.convolution(FilterType[_FILTERS[resampling]])

    def squeezed(source: ImageData, crop: CropBox, height: int) -> ImageData:
        target = ImageData(size, height, PixelType.U8x4)
        Resizer().resize(source, target, ResizeOptions(algorithm, use_alpha=False, crop_box=crop))
        return target

    # Its own way into a Pillow image rests on the layout of Pillow's C structs, so it gets a copy.
    whole = ImageData(*image.size, PixelType.U8x4, image.tobytes("raw", "RGBX"))
    views = []
    for left, top, right, bottom in boxes:
        reach = 2 * max((bottom - top) / size, 1)  # Of the widest filter, in rows.
        first = max(math.floor(top - reach), 0)
        rows = min(math.ceil(bottom + reach), image.height) - first
        # Across and then down, as Pillow goes. The other order would change a fifth of the values.
        narrow = squeezed(whole, CropBox(left, first, right - left, rows), rows)
        pixels = squeezed(narrow, CropBox(0, top - first, size, bottom - top), size).get_buffer()
        views.append(Image.frombuffer("RGBX", (size, size), pixels, "raw", "RGBX", 0, 1))
    return views
