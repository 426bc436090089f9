"""One image in memory, from which several things are made."""

import hashlib

from PIL import Image

from fopro_jax.data.images import decode_image


class Picture:
    """A file's bytes, or upright RGB. It is decoded once for all who need the same pixels."""

    def __init__(self, source: bytes | Image.Image) -> None:
        self._source = source
        self._by_side: dict[int, Image.Image] = {}
        self._by_size: dict[tuple[int, int], Image.Image] = {}

    @property
    def data(self) -> bytes:
        """Empty if the picture is no file."""
        return self._source if isinstance(self._source, bytes) else b""

    def digest(self) -> bytes:
        """Empty if the picture is no file."""
        return hashlib.sha256(self._source).digest() if isinstance(self._source, bytes) else b""

    def decoded(self, min_side: int) -> Image.Image:
        """What `decode_image` gives. It is shared, so leave it as it is."""
        if not isinstance(self._source, bytes):
            return self._source
        if min_side not in self._by_side:
            self._by_side[min_side] = decode_image(self._source, min_side, self._by_size)
        return self._by_side[min_side]
