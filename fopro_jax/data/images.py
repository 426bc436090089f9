"""The one image reader: bytes or arrays to RGB, as a viewer shows them."""

import contextlib
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageFile, ImageOps

from fopro_jax.data import bit_depth
from fopro_jax.data.budget import Budget
from fopro_jax.data.colour_profiles import to_srgb
from fopro_jax.errors import FoproError

MAX_PIXELS = 250_000_000  # Some phones take 200 million.
# Pillow can open more, but some of the others (EPS) start an external program.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM", "ICO")

_HUGE_PIXELS = 64_000_000
_DECODING = Budget(2 * _HUGE_PIXELS)  # The pixels that all threads together decode at one time.
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice this many.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
# Pillow warns about odd metadata without naming the file. The filter is set once because
# warnings.catch_warnings is not thread-safe.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImage(Exception):
    """A file that gives no picture. The text is a short reason, fit for labels.csv."""


def decode_image(
    data: bytes,
    min_side: int | None = None,
    earlier: dict[tuple[int, int], Image.Image] | None = None,
) -> Image.Image:
    """Decodes the first frame of an image file to upright RGB.

    Args:
        data: The file's content.
        min_side: Lets a JPEG decode at 1/2, 1/4 or 1/8 scale, which is several times faster,
            as long as its short side keeps this many pixels. A huge image of any format
            shrinks likewise.
        earlier: What this file has decoded to, by size. It is looked up first, and added to.

    Raises:
        UnreadableImage: If the file is not a whole image in one of FORMATS.
    """

    def reopen() -> ImageFile.ImageFile:
        return Image.open(io.BytesIO(data), formats=FORMATS)

    try:
        image = reopen()
        if (pixels := image.width * image.height) > MAX_PIXELS:
            raise Image.DecompressionBombError
        if min_side:
            image.draft(None, (min_side, min_side))
        earlier, size = {} if earlier is None else earlier, image.size
        if size in earlier:
            return earlier[size]
        # A progressive JPEG is held whole, at whatever scale it decodes.
        held = pixels if image.info.get("progressive") else image.width * image.height
        with _DECODING.holding(held):
            bit_depth.load_full_range(image, reopen)
            if image.width * image.height > _HUGE_PIXELS:
                return _flatten_huge(image, min_side)
            return earlier.setdefault(size, _flatten(_turn_upright(image)))
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged input.
        raise UnreadableImage(_reason(data, error)) from error


def to_rgb(image: Any) -> Image.Image:
    """A PIL image or an array as upright RGB. The argument is not changed.

    Arrays are [H, W], [H, W, 1 to 4] or [1 to 4, H, W]: integers from 0 to 255, uint16, or floats
    from 0 to 1 (from 0 to 255 if any is above 2).
    """
    if isinstance(image, Image.Image):
        return _flatten(ImageOps.exif_transpose(image))
    array = np.asarray(image)
    if array.ndim == 3 and array.shape[0] <= 4 < array.shape[-1]:
        array = np.moveaxis(array, 0, -1)
    if array.ndim == 3 and array.shape[-1] == 1:
        array = array[..., 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4)
    if not has_image_shape or array.size == 0 or array.dtype.kind not in "buif":
        raise FoproError(
            "An image must be a PIL image, or numbers of shape [height, width], with any "
            f"1 to 4 channels first or last; got {array.dtype} of shape {array.shape}."
        )
    most = 65535 if array.dtype == np.uint16 else 255
    if not -0.25 <= array.min() <= array.max() <= most + 0.5:  # Resizing can overshoot a little.
        raise FoproError(
            f"Pixel values run from {array.min():g} to {array.max():g}. "
            "Pass the image before normalisation, with values from 0 to 1 or from 0 to 255."
        )
    return _flatten(Image.fromarray(bit_depth.narrow_array(array)))


def split_batch(array: Any) -> list[Any]:
    """The single images of an array, for `to_rgb`. One image gives a list of one.

    [3, H, W] is one colour image, as PyTorch lays it out. Other [B, H, W] are grey images.
    """
    shape = tuple(array.shape)
    if len(shape) == 2 or (len(shape) == 3 and (shape[-1] <= 4 or shape[0] == 3)):
        return [array]
    if len(shape) == 3 and shape[0] == 4:
        raise FoproError(
            f"An array of shape {shape} could be one RGBA image or four grey ones. "
            "Pass [array] for one image, or list(array) for four."
        )
    if not shape:
        raise FoproError("An image must have a height and a width; got a single number.")
    return list(array)


def has_image_header(file: str | Path) -> bool:
    """Whether a file starts like an image, whatever its name. Decodes nothing."""
    try:
        with Image.open(file, formats=FORMATS):
            return True
    except Exception:
        return False


def _flatten(image: Image.Image) -> Image.Image:
    """Any mode to 8-bit sRGB, with transparency on white."""
    profile = image.info.get("icc_profile")
    if bit_depth.is_deep_grey(image):
        image = bit_depth.narrow_grey(image)
    elif image.mode == "CMYK":
        image, profile = to_srgb(image, profile), None
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return to_srgb(image if image.mode == "RGB" else image.convert("RGB"), profile)


def _flatten_huge(image: Image.Image, min_side: int | None) -> Image.Image:
    """As `_flatten`, and upright. It goes by strips, so as to make no copy of the whole."""
    factor = min(max(min(image.size) // min_side, 1), 16) if min_side else 1
    source = bit_depth.narrow_grey(image) if bit_depth.is_deep_grey(image) else image
    flat = Image.new("RGB", (-(-image.width // factor), -(-image.height // factor)))
    for box in bit_depth.strips(source, factor):
        flat.paste(_flatten(source.crop(box)).reduce(factor), (0, box[1] // factor))
    with contextlib.suppress(Exception):
        flat.getexif()[ExifTags.Base.Orientation] = image.getexif()[ExifTags.Base.Orientation]
    image.close()
    return _turn_upright(flat)


def _turn_upright(image: Image.Image) -> Image.Image:
    with contextlib.suppress(Exception):  # Viewers show a photo whose EXIF is damaged.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _reason(data: bytes, error: Exception) -> str:
    if not data:
        return "empty file"
    if isinstance(error, Image.DecompressionBombError):
        return f"larger than {MAX_PIXELS:,} pixels"
    if any(words in str(error).lower() for words in ("truncated", "end of file", "not enough")):
        return "cut off"
    is_known_format = data.startswith(_SIGNATURES) or data[8:12] in (b"WEBP", b"avif", b"heic")
    if is_known_format or not isinstance(error, Image.UnidentifiedImageError):
        return "damaged or cut off"
    start = data[:1024].lower()
    if b"<html" in start or b"<!doctype html" in start:
        return "not an image (looks like a web page)"
    if b"<svg" in start:
        return "not a supported format (an SVG drawing)"
    if start.startswith(b"version https://git-lfs"):
        return "not an image (a Git LFS pointer)"
    return "not an image, or not a supported format"
