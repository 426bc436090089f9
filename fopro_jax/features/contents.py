"""Knows files by their content. A job reads a file for this once."""

import contextlib
import functools
import hashlib
import itertools
import time
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fopro_jax.cpu import usable_cores
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.parallel import load_in_order, workers_for
from fopro_jax.progress import progress_bar

_CHUNK, _PYTHON_SECONDS = 128, 3e-5
# A file that takes less is mostly Python's work, and threads would only fight over its lock.
_SECONDS_FOR_THREADS = 1e-4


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
    unread = np.array([row for row in rows if paths[row] not in known], int)
    names = (paths[row] for row in unread.tolist())
    with (
        contextlib.closing(_read_digests(images, unread)) as chunks,
        progress_bar("Reading files", len(unread), "file") as bar,
    ):
        for found in chunks:
            known.update(zip(itertools.islice(names, len(found)), found, strict=True))
            bar.update(len(found))
    return [known[paths[row]] for row in rows]


def _read_digests(images: ImageSet, rows: np.ndarray) -> Generator[list[bytes], None, None]:
    """A chunk at a time. To import Grain takes longer than to read a few thousand files."""
    if workers := workers_for(len(rows) * _PYTHON_SECONDS):
        read = functools.partial(ImageSet.read_digests, images.for_workers())
        yield from load_in_order(read, rows, list.pop, piece=_CHUNK, workers=workers)
        return
    chunks, is_quick = iter(np.split(rows, range(_CHUNK, len(rows), _CHUNK))), True
    while is_quick and (chunk := next(chunks, None)) is not None:
        started, found = time.perf_counter(), images.read_digests(chunk)
        is_quick = time.perf_counter() - started < _CHUNK * _SECONDS_FOR_THREADS
        yield found
    with ThreadPoolExecutor(usable_cores(32)) as pool:
        yield from pool.map(images.read_digests, chunks)


def _content(digest: bytes) -> str:
    """The prefix keeps a spreadsheet from taking it for a number."""
    return f"sha256:{digest[:8].hex()}" if digest else ""
