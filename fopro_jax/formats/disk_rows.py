"""A matrix that stays on disk, of which any rows can be read or written."""

import contextlib
import itertools
import math
import struct
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.cache import scratch_dir

_ROWS_PER_COPY = 4096
# A zip member starts with this, which ends in the lengths of two fields that follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")


class DiskRows:
    """Indexed as an array is, by its first axis. Thread-safe.

    It reads where a memory map would map, since mapped pages stay in a process's resident memory.
    The file stays open, so the rows outlive its being replaced.
    """

    def __init__(self, file: Any, start: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self._file, self._start, self._lock = file, start, threading.Lock()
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
        return cls(file, 0, (count, *np.ravel(width).tolist()), dtype)

    @classmethod
    def in_archive(cls, path: Path, name: str) -> "DiskRows":
        """An array of an uncompressed .npz file. Raises as `numpy.load` does if it is damaged."""
        with contextlib.ExitStack() as on_failure:
            file = on_failure.enter_context(path.open("rb"))
            with zipfile.ZipFile(file) as archive, archive.open(f"{name}.npy") as array:
                member = archive.getinfo(f"{name}.npy")
                np.lib.format.read_magic(array)
                shape, is_transposed, dtype = np.lib.format.read_array_header_1_0(array)
                header_size = array.tell()
                if archive.testzip():
                    raise zipfile.BadZipFile(f"{path} does not match its checksum.")
            size = header_size + math.prod(shape) * dtype.itemsize
            if is_transposed or dtype.hasobject or size != member.compress_size:
                raise ValueError(f"{name} is not a plain array of the size that it states.")
            file.seek(member.header_offset)
            fields = sum(_MEMBER_HEADER.unpack(file.read(_MEMBER_HEADER.size)))
            on_failure.pop_all()
        return cls(file, file.tell() + fields + header_size, shape, dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: Any) -> np.ndarray:
        if isinstance(chosen, slice):
            chosen = np.arange(*chosen.indices(len(self)))
        rows = np.flatnonzero(chosen) if np.asarray(chosen).dtype == bool else np.asarray(chosen)
        found = np.empty((rows.size, *self.shape[1:]), self.dtype)
        self._transfer(self._file.readinto, rows.ravel(), found)
        return found.reshape(*rows.shape, *self.shape[1:])

    def __setitem__(self, rows: np.ndarray, values: np.ndarray) -> None:
        """For rows from `collect`. Those of an archive cannot be written."""
        values = np.ascontiguousarray(values, self.dtype).reshape(len(rows), *self.shape[1:])
        self._transfer(self._file.write, rows, values)

    def _transfer(self, move: Callable[[Any], int], rows: np.ndarray, values: np.ndarray) -> None:
        """Rows that follow each other take one read or write."""
        rows = rows.astype(np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"There are {len(self)} rows, not {rows.min()} to {rows.max()}.")
        edges = [*np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist(), len(rows)]
        with self._lock:
            for first, end in itertools.pairwise(edges):
                self._file.seek(self._start + int(rows[first]) * self._row_bytes)
                if move(values[first:end].data) != (end - first) * self._row_bytes:
                    raise OSError(f"{self._file.name} has been cut short.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def save_archive(path: Path, arrays: Mapping[str, Any]) -> None:
    """As `numpy.savez`, but a few rows at a time, so that an array may be on disk."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                for start in range(0, len(array), _ROWS_PER_COPY):
                    member.write(array[start : start + _ROWS_PER_COPY].tobytes())
