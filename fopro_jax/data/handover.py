"""Brings what workers have loaded to their parent, through memory that is used again and again.

Grain maps new shared memory for each array. Its page faults add 40% to loading an image.
"""

import pickle
from multiprocessing.shared_memory import SharedMemory
from typing import Any, NamedTuple

import numpy as np

_COUNTER_BYTES = 8


class Parcel(NamedTuple):
    """A pickle whose arrays, of these sizes, lie in a slot."""

    pickled: bytes
    sizes: list[int]


class Handover:
    """Picklable. Result i goes through slot i modulo `slots`, and the parent takes them in order.

    A result that finds its slot still full, or too small, goes as it is.
    """

    def __init__(self, slots: int, size: int) -> None:
        self._slots, self._slot_bytes = slots, size // slots
        self._memory = SharedMemory(create=True, size=_COUNTER_BYTES + size)

    def send(self, index: int, result: Any) -> tuple[int, Any]:
        """In a worker."""
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(result, 5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        if index >= self._received()[0] + self._slots or sum(sizes) > self._slot_bytes:
            return index, result
        for place, buffer in zip(self._places(index, sizes), buffers, strict=True):
            place[:] = buffer.raw()
        return index, Parcel(pickled, sizes)

    def receive(self, sent: tuple[int, Any]) -> Any:
        """In the parent. The result has its own memory."""
        index, result = sent
        if isinstance(result, Parcel):
            arrays = [place.copy() for place in self._places(index, result.sizes)]
            result = pickle.loads(result.pickled, buffers=arrays)
        self._received()[0] = index + 1
        return result

    def close(self) -> None:
        """In the parent."""
        self._memory.unlink()  # It is unmapped once no thread can be receiving any more.

    def _received(self) -> np.ndarray:
        return np.ndarray(1, np.int64, self._memory.buf)

    def _places(self, index: int, sizes: list[int]) -> list[np.ndarray]:
        start = _COUNTER_BYTES + index % self._slots * self._slot_bytes
        slot = np.ndarray(self._slot_bytes, np.uint8, self._memory.buf, start)
        return np.split(slot, np.cumsum(sizes, dtype=int))[:-1]
