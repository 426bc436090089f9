"""Paths that worker processes read in place. Each would otherwise copy millions of strings."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class SharedPaths(Sequence[str]):
    """Its pickle holds only the names of two blocks of shared memory, which last as long as it."""

    def __init__(self, paths: Sequence[str]) -> None:
        encoded = [path.encode(errors="surrogatepass") for path in paths]
        self._bounds = _shared(np.cumsum([0, *map(len, encoded)]))
        self._text = _shared(np.frombuffer(b"".join(encoded) or b"\0", np.uint8))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        start, stop = self._bounds[index], self._bounds[index + 1]
        return self._text.data[start:stop].tobytes().decode(errors="surrogatepass")


def _shared(array: np.ndarray) -> np.ndarray:
    import grain

    shared = grain.multiprocessing.SharedMemoryArray(array.shape, array.dtype)
    shared.unlink_on_del()
    shared[:] = array
    return shared
