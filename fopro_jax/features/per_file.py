"""Small things made from each image's file, such as thumbnails, and kept by its content."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from fopro_jax.cpu import usable_cores
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.features.cache import FeatureCache
from fopro_jax.progress import progress_bar

_CHUNK = 64


def derive(
    images: ImageSet, make: Callable[[bytes], bytes], recipe: str, description: str
) -> Iterator[bytes]:
    """For each image in order, `make` of its file, or b"" if it is unreadable.

    `recipe` names `make` in the cache.
    """
    cache = FeatureCache(recipe)

    def load(row: int) -> tuple[bytes | None, bytes]:
        """The key to store the value under if it is new, and the value."""
        try:
            data = images.read(row)
            key = hashlib.sha256(data).digest()
            known = cache.get(key)
            return (key, make(data)) if known is None else (None, known)
        except UnreadableImage:
            return None, b""

    def load_chunk(start: int) -> list[tuple[bytes | None, bytes]]:
        return [load(row) for row in range(start, min(start + _CHUNK, len(images)))]

    pool = ThreadPoolExecutor(usable_cores(16))
    try:
        with progress_bar(description, len(images), "image") as bar:
            for chunk in pool.map(load_chunk, range(0, len(images), _CHUNK)):
                for key, value in chunk:
                    if key:
                        cache.put(key, value)
                    yield value
                bar.update(len(chunk))
    finally:
        pool.shutdown(cancel_futures=True)
        cache.close()


def content_of(data: bytes) -> str:
    """Names a file by its bytes. The prefix keeps a spreadsheet from taking it for a number."""
    return f"sha256:{hashlib.sha256(data).hexdigest()[:16]}"


def content_id(images: ImageSet, row: int) -> str:
    """Empty if the file cannot be read."""
    try:
        return content_of(images.read(row))
    except UnreadableImage:
        return ""


def content_ids(images: ImageSet) -> list[str]:
    def read_chunk(start: int) -> list[str]:
        return [content_id(images, row) for row in range(start, min(start + _CHUNK, len(images)))]

    found: list[str] = []
    with (
        ThreadPoolExecutor(usable_cores(16)) as pool,
        progress_bar("reading", len(images), "image") as bar,
    ):
        for chunk in pool.map(read_chunk, range(0, len(images), _CHUNK)):
            found += chunk
            bar.update(len(chunk))
    return found
