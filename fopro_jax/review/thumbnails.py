"""The small pictures of the report and the app."""

import io

from PIL import Image

from fopro_jax.cache import DECODING, code_digest
from fopro_jax.copies.sketches import DECODE_SIDE
from fopro_jax.data.picture import Picture
from fopro_jax.features.products import Product


def thumbnail(picture: Picture, side: int = 112, quality: int = 70) -> bytes:
    """A JPEG whose long side is at most `side`. Raises UnreadableImage."""
    # A usual photo's short side is two thirds of it. The sketch's decode serves the small ones.
    image, stream = picture.decoded(max(2 * side // 3, DECODE_SIDE)).copy(), io.BytesIO()
    image.thumbnail((side, side), Image.Resampling.BILINEAR)
    image.save(stream, "JPEG", quality=quality if max(image.size) == side else 90, comment=b"")
    return stream.getvalue()


_CODE = code_digest(*DECODING, "review/thumbnails.py")
THUMBNAILS = Product(make=thumbnail, recipe=f"thumbnail {DECODE_SIDE} {_CODE}")
