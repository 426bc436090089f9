"""Knows files by their content. A job reads a file for this once."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from fopro_jax.cpu import usable_cores
from fopro_jax.data.image_set import ImageSet
from fopro_jax.progress import progress_bar

_CHUNK = 128


def content_of(data: bytes) -> str:
    """Names a file by its bytes."""
    return _content(hashlib.sha256(data).digest())


def content_id(images: ImageSet, row: int) -> str:
    """Empty if the file cannot be read."""
    return _content(images.read_digests([row])[0])


def content_ids(images: ImageSet) -> list[str]:
    return list(map(_content, digests(images, range(len(images)))))


def digests(images: ImageSet, rows: Iterable[int]) -> list[bytes]:
    """By row, and b"" for a file that cannot be read. It reads only those not yet known."""
    known, paths = images.digests, images.paths
    rows = list(rows)
    unread = [row for row in rows if paths[row] not in known]
    chunks = [unread[start : start + _CHUNK] for start in range(0, len(unread), _CHUNK)]
    with (
        ThreadPoolExecutor(usable_cores(32)) as pool,
        progress_bar("Reading files", len(unread), "file") as bar,
    ):
        for chunk, found in zip(chunks, pool.map(images.read_digests, chunks), strict=True):
            known.update(zip((paths[row] for row in chunk), found, strict=True))
            bar.update(len(chunk))
    return [known[paths[row]] for row in rows]


def _content(digest: bytes) -> str:
    """The prefix keeps a spreadsheet from taking it for a number."""
    return f"sha256:{digest[:8].hex()}" if digest else ""
