"""Reads PyTorch checkpoints and pickled features without PyTorch, and runs no code from them.

A pickle can call any function that it names. Here a name resolves only through `_ALLOWED`, to a
plain container or to a stand-in that checks its arguments. NumPy's own unpickling trusts its
input, so dtypes and arrays are rebuilt here too.
"""

import argparse
import contextlib
import dataclasses
import io
import math
import mmap
import pickle
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np

from fopro_jax.errors import FoproError
from fopro_jax.formats.paths import check_readable

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_COMPRESSION = 100  # PyTorch does not compress; this leaves room for a file zipped again.
_MAX_BROADCAST = 2**24  # The elements that a tensor may have beyond those stored for it.
_TENSOR_TYPES = {
    "Float": np.float32,
    "Double": np.float64,
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Long": np.int64,
    "Int": np.int32,
    "Short": np.int16,
    "Char": np.int8,
    "Byte": np.uint8,
    "Bool": np.bool_,
}


def load_torch(path: str | Path) -> Any:
    """What `torch.save` wrote, in the zip format or the one before 1.6. Tensors become arrays."""
    with _reading(Path(path), "a PyTorch file") as data:
        return (
            _load_zip(Path(path), len(data)) if data[:2] == b"PK" else _load_legacy(data, len(data))
        )


def load_pickle(path: str | Path) -> Any:
    """A pickle of plain containers, numbers, strings and numeric arrays, such as a .plk file."""
    with _reading(Path(path), "a pickle") as data:
        return _Unpickler(data).load()


class _Refused(Exception):
    """The file may be sound, but holds something that is not read."""


@contextlib.contextmanager
def _reading(path: Path, kind: str) -> Iterator[mmap.mmap]:
    check_readable(path)
    try:
        # Unlike a file, a map allocates only what it has when asked for a damaged length.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data
    except _Refused as error:
        raise FoproError(
            f"{path} holds {error}, which is refused because loading it could run code. Save only "
            "tensors or numeric arrays in plain containers; for a model, save its state_dict()."
        ) from error
    except Exception as error:  # Damaged pickles raise nearly every built-in exception.
        detail = ascii(str(error)[:100])[1:-1]
        raise FoproError(
            f"{path} is damaged or is not {kind} ({type(error).__name__}: {detail}). "
            "Download or save it again."
        ) from error


class _Dtype:
    """Stands for numpy.dtype, whose pickled state could declare raw bytes to be pointers."""

    def __init__(self, code: str, align: bool = False, copy: bool = True) -> None:
        if not re.fullmatch(r"[biufcSU]\d+", code):
            kind = "an object array" if code.startswith("O") else "an array"
            raise _Refused(f"{kind} (dtype {code[:20]!r})")
        self.dtype = np.dtype(code)


def _array(data: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any = "C") -> np.ndarray:
    if isinstance(data, str):  # Python 2 wrote bytes as text.
        data = data.encode("latin1")
    array = np.frombuffer(data, dtype.dtype).reshape(shape, order=order)
    return array.astype(array.dtype.newbyteorder("="))


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return _array(data, dtype, ())[()] if dtype.dtype.itemsize else dtype.dtype.type()


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    """A view of `storage`. The offset and strides count elements."""
    numbers = (offset, *shape, *strides)
    if storage.ndim != 1 or not all(type(n) is int and n >= 0 for n in numbers):
        raise ValueError("a tensor has an invalid layout")
    size = math.prod(shape)
    if size == 0:
        return np.empty(shape, storage.dtype)
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if last >= storage.size or size > storage.size + _MAX_BROADCAST:
        raise ValueError("a tensor reaches outside its storage")
    byte_strides = [stride * storage.itemsize for stride in strides]
    flat = np.ascontiguousarray(storage).view(np.uint8)
    return np.ndarray(shape, storage.dtype, flat, offset * storage.itemsize, byte_strides)


def _path_text(*parts: str) -> str:
    return str(PurePosixPath(*parts))


@dataclasses.dataclass(frozen=True)
class _StorageType:
    dtype: np.dtype


_NUMPY_CORE = {
    "multiarray._reconstruct": lambda *_: np.empty(0),  # Filled by `_Unpickler.load_build`.
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _array,
}
_BUILTINS = (dict, list, tuple, set, frozenset, int, float, complex)
_ALLOWED: dict[str, Any] = {
    **{f"{module}.{t.__name__}": t for module in ("builtins", "__builtin__") for t in _BUILTINS},
    **{f"numpy.{core}.{k}": v for core in ("core", "_core") for k, v in _NUMPY_CORE.items()},
    **{f"torch.{k}Storage": _StorageType(np.dtype(v)) for k, v in _TENSOR_TYPES.items()},
    **{f"torch.{np.dtype(v).name}": np.dtype(v).name for v in _TENSOR_TYPES.values()},
    **{f"{module}.PosixPath": _path_text for module in ("pathlib", "pathlib._local")},
    "__builtin__.bytes": lambda: b"",
    "__builtin__.long": int,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # Bytes, in protocol 2.
    "argparse.Namespace": argparse.Namespace,
    "collections.Counter": dict,
    "collections.OrderedDict": dict,
    "collections.defaultdict": lambda *_: {},
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,  # Only ever an argument of _reconstruct.
    "torch.Size": tuple,
    "torch.device": lambda *parts: ":".join(map(str, parts)),
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch.storage._load_from_bytes": lambda data: _load_legacy(io.BytesIO(data), len(data)),
}


class _Unpickler(pickle._Unpickler):
    """Built on the Python unpickler: the C one allocates gigabytes for one damaged memo index."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, file: Any, storages: "_Storages | None" = None) -> None:
        super().__init__(file, encoding="latin1")
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _ALLOWED:
            raise _Refused(repr(f"{module}.{name}"[:100]))
        return _ALLOWED[f"{module}.{name}"]

    def get_extension(self, code: int) -> None:
        raise ValueError("extension codes are not read")  # Their cache bypasses find_class.

    def persistent_load(self, pid: Any) -> np.ndarray:
        if self._storages is None:
            raise ValueError("it refers to data outside itself")
        return self._storages.get(pid)

    def load_build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        if isinstance(target, _Dtype):
            target.dtype = target.dtype.newbyteorder(state[1])
        elif isinstance(target, np.ndarray) and target.size == 0:
            _, shape, dtype, fortran, data = state
            array = _array(data, dtype, shape, "F" if fortran else "C")
            # In place, because the pickle may refer to this object again.
            checked: Any = (1, array.shape, array.dtype, False, array.tobytes())
            target.__setstate__(checked)
        elif isinstance(target, argparse.Namespace):
            vars(target).update(state)
        elif not isinstance(target, dict):  # A state dict's attributes hold only version numbers.
            raise ValueError(f"it sets the state of a {type(target).__name__}")

    def load_bytearray8(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(size)))  # The original allocates before it reads.

    dispatch = pickle._Unpickler.dispatch | {  # type: ignore[assignment]
        pickle.BUILD[0]: load_build,
        pickle.BYTEARRAY8[0]: load_bytearray8,
    }


class _Storages:
    """The flat arrays that tensors view. They are filled after the pickle has been read."""

    def __init__(self, max_bytes: int) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._bytes_left = max_bytes

    def get(self, pid: tuple[Any, ...]) -> np.ndarray:
        _, storage_type, key, _device, count, *view = pid
        if key not in self.arrays:
            self._bytes_left -= int(count) * storage_type.dtype.itemsize
            if self._bytes_left < 0:
                raise ValueError("its tensors are larger than the file")
            self.arrays[key] = np.zeros(int(count), storage_type.dtype)
        if view and view[0] is not None:  # Before PyTorch 1.0, a storage could view another.
            _, offset, size = view[0]
            return self.arrays[key][offset : offset + size]
        return self.arrays[key]

    def fill(self, key: str, file: Any) -> None:
        target = self.arrays.pop(key).view(np.uint8)
        data = file.read(target.size)
        if len(data) != target.size:
            raise EOFError("a tensor is cut short")
        target[:] = np.frombuffer(data, np.uint8)


def _load_zip(path: Path, size: int) -> Any:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(entry.file_size for entry in archive.infolist())
        if unpacked > _MAX_COMPRESSION * size:
            raise ValueError(f"it unpacks to over {_MAX_COMPRESSION} times its size")
        names = archive.namelist()
        root = names[0].partition("/")[0]
        if f"{root}/byteorder" in names and archive.read(f"{root}/byteorder") != b"little":
            raise ValueError("it is not little-endian")
        storages = _Storages(unpacked)
        result = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")), storages).load()
        for key in list(storages.arrays):
            with archive.open(f"{root}/data/{key}") as file:
                storages.fill(key, file)
        return result


def _load_legacy(file: Any, size: int) -> Any:
    """Five pickles (magic, version, system, content, storage keys), then the storages."""
    magic = _Unpickler(file).load()
    if not isinstance(magic, int) or magic != _LEGACY_MAGIC:
        raise ValueError("torch.save did not write it")
    storages = _Storages(size)
    _version, _system, result, keys = (_Unpickler(file, storages).load() for _ in range(4))
    for key in keys:
        if struct.unpack("<q", file.read(8)) != (storages.arrays[key].size,):
            raise ValueError("a storage has the wrong length")
        storages.fill(key, file)
    if storages.arrays:
        raise ValueError("a tensor has no data")
    return result
