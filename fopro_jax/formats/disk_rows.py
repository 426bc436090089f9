"""A matrix that stays on disk, of which any rows can be read."""

import contextlib
import itertools
import math
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.cache import scratch_dir

_ROWS_PER_COPY = 4096


class DiskRows:
    """Indexed as an array is, by its first axis. Thread-safe.

    It reads where a memory map would map, since mapped pages stay in a process's resident memory.
    """

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._lock = file, threading.Lock()
        self._row_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        weakref.finalize(self, file.close)

    @classmethod
    def collect(
        cls, chunks: Iterable[np.ndarray], width: int | tuple[()], dtype: Any
    ) -> "DiskRows":
        """Chunks [n, width] or [n], one after another in a temporary file."""
        with contextlib.ExitStack() as on_failure:
            file, count = on_failure.enter_context(tempfile.TemporaryFile(dir=scratch_dir())), 0
            for chunk in chunks:
                file.write(np.ascontiguousarray(chunk, dtype).data)
                count += len(chunk)
            on_failure.pop_all()
        return cls(file, (count, *np.ravel(width).tolist()), dtype)

    @classmethod
    def from_archive(cls, path: Path, name: str) -> "DiskRows":
        """A copy of a matrix in an .npz file. Raises as `numpy.load` does if that is damaged."""
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as array:
            np.lib.format.read_magic(array)
            (count, width), is_transposed, dtype = np.lib.format.read_array_header_1_0(array)
            blocks = iter(lambda: array.read(_ROWS_PER_COPY * width * dtype.itemsize), b"")
            chunks = (np.frombuffer(block, dtype).reshape(-1, width) for block in blocks)
            rows = cls.collect(chunks, width, dtype)
        if is_transposed or len(rows) != count:
            raise ValueError(f"{name} is not a plain array of the size that it states.")
        return rows

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: Any) -> np.ndarray:
        if isinstance(chosen, slice):
            chosen = np.arange(*chosen.indices(len(self)))
        rows = np.flatnonzero(chosen) if np.asarray(chosen).dtype == bool else np.asarray(chosen)
        shape, rows = rows.shape, rows.ravel().astype(np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"There are {len(self)} rows, not {rows.min()} to {rows.max()}.")
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        # Rows that follow each other take one read.
        edges = [*np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist(), len(rows)]
        with self._lock:
            for first, end in itertools.pairwise(edges):
                self._file.seek(int(rows[first]) * self._row_bytes)
                self._file.readinto(found[first:end].data)
        return found.reshape(*shape, *self.shape[1:])


def in_chunks(rows: Any) -> Iterator[np.ndarray]:
    """Of an array or of `DiskRows`, a few rows at a time."""
    return (rows[start : start + _ROWS_PER_COPY] for start in range(0, len(rows), _ROWS_PER_COPY))


def save_archive(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez`, where an array may be `DiskRows`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if not isinstance(array, DiskRows):
                    np.save(member, array)
                    continue
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(chunk.tobytes() for chunk in in_chunks(array))
