"""Square views of a decoded image, made on the host with one resize each."""

import dataclasses
import math

import numpy as np
from PIL import Image

from fopro_jax.data.picture import Picture

# The central square; its mirror image; a smaller central square; the whole image, squeezed.
FIXED_VIEWS = ("centre", "mirror", "close", "whole")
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


def center_view(
    image: Image.Image, size: int, crop_fraction: float = 1.0, resampling: str = "bicubic"
) -> np.ndarray:
    """The central square, `crop_fraction` of the short side wide, as uint8 [size, size, 3]."""
    width, height = image.size
    side = min(width, height) * crop_fraction
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    return np.asarray(image.resize((size, size), Image.Resampling[resampling.upper()], box))


def fixed_view(
    image: Image.Image,
    name: str,
    size: int,
    crop_fraction: float,
    resampling: str = "bicubic",
    crops_wide: bool = True,
) -> np.ndarray:
    """One of FIXED_VIEWS as uint8 [size, size, 3]. Without `crops_wide`, a WIDE image is whole."""
    if name == "whole" or (not crops_wide and max(image.size) > WIDE * min(image.size)):
        view = np.asarray(image.resize((size, size), Image.Resampling[resampling.upper()]))
    else:
        share = crop_fraction * (CLOSE_FRACTION if name == "close" else 1)
        view = center_view(image, size, share, resampling)
    return view[:, ::-1] if name == "mirror" else view


@dataclasses.dataclass(frozen=True)
class FixedView:
    """`fixed_view` of a picture, as bytes."""

    name: str
    size: int
    crop_fraction: float
    resampling: str = "bicubic"
    crops_wide: bool = True

    def __call__(self, picture: Picture) -> bytes:
        image = picture.decoded(fixed_decode_side(self.size, self.crop_fraction))
        return fixed_view(
            image, self.name, self.size, self.crop_fraction, self.resampling, self.crops_wide
        ).tobytes()


def random_view(
    image: Image.Image, size: int, rng: np.random.Generator, *, min_area: float, flip: bool
) -> np.ndarray:
    """A random resized crop as uint8 [size, size, 3], mirrored half the time if `flip`."""
    box = random_box(*image.size, rng, min_area)
    view = image.resize((size, size), Image.Resampling.BILINEAR, box)
    if flip and rng.random() < 0.5:
        view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.asarray(view)


def random_box(
    width: int, height: int, rng: np.random.Generator, min_area: float
) -> tuple[float, float, float, float]:
    """(left, top, right, bottom) of min_area to all of the image, with aspect 3:4 to 4:3.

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
