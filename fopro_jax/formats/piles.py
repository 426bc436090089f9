"""Deals more records than memory holds into piles, which are then taken up one at a time."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from fopro_jax.cache import scratch_dir

_MOST_IN_MEMORY = 2**26


def deal(chunks: Iterable[tuple[np.ndarray, np.ndarray]], count: int) -> Iterator[np.ndarray]:
    """Chunks of (records [n], the pile of each) -> the piles that got any, each in its order."""
    folder = str(scratch_dir() or tempfile.gettempdir())
    with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, dir=folder) as file:
        bounds = []
        for records, piles in chunks:
            sizes = np.bincount(piles, minlength=count) * records.itemsize
            bounds.append(file.tell() + np.append(0, np.cumsum(sizes)))
            order = np.argsort(piles.astype(np.min_scalar_type(count)), kind="stable")
            file.write(records.take(order).view(np.uint8).data)
        for pile in range(count):
            parts = []
            for own in bounds:
                file.seek(own[pile])
                parts.append(file.read(own[pile + 1] - own[pile]))
            if data := b"".join(parts):
                yield np.frombuffer(data, records.dtype)
