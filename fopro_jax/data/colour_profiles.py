"""Brings an image's colours into sRGB, as a viewer does. Phones write Display P3."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms

_UNNOTICED_LEVELS = 3
# 64 colours. Conversion is slow beside decoding, and most profiles change none of them.
_SWATCH = Image.fromarray((30 + 65 * np.indices((4, 4, 4), np.uint8)).reshape(3, 8, 8).T)


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """An RGB or CMYK image under an ICC profile. One that is damaged or does not fit is ignored."""
    transform = _transform(profile, image.mode) if isinstance(profile, bytes) else None
    return transform.apply(image) if transform else image


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        screen = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), screen, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        change = np.asarray(transform.apply(_SWATCH), int) - np.asarray(_SWATCH)
        if np.abs(change).max() <= _UNNOTICED_LEVELS:
            return None
    return transform
