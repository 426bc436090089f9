"""Gathers single views into calls of one size, and hands their images back in order."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from fopro_jax.data.images import UnreadableImage

_MAX_WAITING = 1024


@dataclasses.dataclass
class Item:
    """One image on its way through. `outputs` has a gap for each view in `pixels`."""

    outputs: list[Any]
    pixels: dict[int, np.ndarray]
    keys: list[bytes] | None = None
    problem: UnreadableImage | None = None

    def is_done(self) -> bool:
        return all(output is not None for output in self.outputs)


def fill_gaps(
    items: Iterable[Item],
    encode: Callable[[list[np.ndarray]], np.ndarray],
    keep: Callable[[bytes, bytes], None],
    *,
    size: int,
    threads: int,
) -> Iterator[Item]:
    """Yields the items in order, once calls of `encode` on up to `size` views have filled them.

    `keep` gets each new output that has a key.
    """
    waiting: collections.deque[Item] = collections.deque()
    gaps: list[tuple[Item, int]] = []
    running: collections.deque[tuple[list[tuple[Item, int]], Future]] = collections.deque()
    pool, most_running = ThreadPoolExecutor(threads), 2 * threads

    def advance(drain: bool) -> Iterator[Item]:
        while len(gaps) >= size or (drain and gaps):
            called, gaps[:] = gaps[:size], gaps[size:]
            views = [item.pixels.pop(place) for item, place in called]
            running.append((called, pool.submit(encode, views)))
        while len(running) > (0 if drain else most_running):
            called, outputs = running.popleft()
            for (item, place), output in zip(called, outputs.result(), strict=True):
                item.outputs[place] = output
                if item.keys:
                    keep(item.keys[place], output.tobytes())
        while waiting and waiting[0].is_done():
            yield waiting.popleft()

    try:
        for item in items:
            waiting.append(item)
            gaps.extend((item, place) for place in item.pixels)
            # Cached images would otherwise pile up behind a call that is slow to fill.
            yield from advance(drain=len(waiting) > _MAX_WAITING + (most_running + 1) * size)
        yield from advance(drain=True)
    finally:
        pool.shutdown(cancel_futures=True)
