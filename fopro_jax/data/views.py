"""Square views of a decoded image, made on the host."""

import dataclasses
import math
from typing import Any

import numpy as np
from PIL import Image

from fopro_jax.data.picture import Picture
from fopro_jax.data.resizing import Box, Cut, resize

# The central square; its mirror image; a smaller central square; the whole image, squeezed; the
# same after `trimmed_box`.
FIXED_VIEWS = ("centre", "mirror", "close", "whole", "trimmed")
CLOSE_FRACTION = 0.85
# Past this ratio of its sides, the central square is too little of a photo to stand for it.
WIDE = 1.55
_MAX_LOG_ASPECT = math.log(4 / 3)
_CROP_ATTEMPTS = 10


def decode_side(size: int, min_area: float = 1.0) -> int:
    """The `min_side` for decode_image that leaves the smallest crop `size` pixels wide."""
    return math.ceil(size / math.sqrt(min_area))


def fixed_decode_side(size: int, crop_fraction: float) -> int:
    """One for all FIXED_VIEWS, so that none depends on which others are asked for."""
    return decode_side(size, (crop_fraction * CLOSE_FRACTION) ** 2)


def central_box(width: int, height: int, share: float) -> Box:
    """The central square, `share` of the short side wide."""
    side = min(width, height) * share
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2


def trimmed_box(
    width: int, height: int, least: Any = min, most: Any = max
) -> tuple[int, int, int, int]:
    """The central square in whole pixels, or more if that would cut off over a third.

    An export's sides are symbols, which have their own `least` and `most`.
    """
    across, down = (most(least(width, height), 2 * side // 3) for side in (width, height))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


@dataclasses.dataclass(frozen=True)
class FixedView:
    """One of FIXED_VIEWS. Without `crops_wide`, a WIDE image is whole."""

    name: str
    size: int
    crop_fraction: float
    resampling: str = "bicubic"
    crops_wide: bool = True

    def of(self, image: Image.Image) -> np.ndarray:
        """uint8 [size, size, 3]."""
        if self.name == "trimmed":
            return dataclasses.replace(self, name="whole").of(image.crop(trimmed_box(*image.size)))
        is_wide = max(image.size) > WIDE * min(image.size)
        share = self.crop_fraction * (CLOSE_FRACTION if self.name == "close" else 1)
        is_whole = self.name == "whole" or (is_wide and not self.crops_wide)
        box = (0, 0, *image.size) if is_whole else central_box(*image.size, share)
        cut = Cut(box, mirrored=self.name == "mirror")
        return resize(image, [cut], self.size, self.resampling)[0]

    def __call__(self, picture: Picture) -> bytes:
        return self.of(picture.decoded(fixed_decode_side(self.size, self.crop_fraction))).tobytes()


def random_cut(
    width: int, height: int, rng: np.random.Generator, min_area: float, flip: bool
) -> Cut:
    """A `random_box`, mirrored half the time if `flip`."""
    return Cut(random_box(width, height, rng, min_area), flip and rng.random() < 0.5)


def random_box(width: int, height: int, rng: np.random.Generator, min_area: float) -> Box:
    """A box of min_area to all of the image, with aspect 3:4 to 4:3.

    If no such box fits, it is the largest central box within those aspects.
    """
    (x, y), *attempts = rng.random((1 + _CROP_ATTEMPTS, 2)).tolist()
    for share, stretch in attempts:
        area = width * height * (min_area + share * (1 - min_area))
        aspect = math.exp((2 * stretch - 1) * _MAX_LOG_ASPECT)
        box_width, box_height = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if box_width <= width and box_height <= height:
            break
    else:
        box_width, box_height = min(width, height * 4 / 3), min(height, width * 4 / 3)
        x = y = 0.5
    left, top = x * (width - box_width), y * (height - box_height)
    return left, top, min(left + box_width, width), min(top + box_height, height)
