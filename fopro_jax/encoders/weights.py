"""Finds weight files, on disk or on the hub, and reads them without PyTorch."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, about bfloat16.
import numpy as np
import safetensors

from fopro_jax.encoders.hub import WEIGHTS_FILE, hub_file
from fopro_jax.errors import FoproError
from fopro_jax.formats import pickles
from fopro_jax.formats.paths import check_readable


def find_file(weights: str, beside: str | None = None) -> Path:
    """The file that "hf:owner/repo" or a path stands for, downloaded if need be.

    Args:
      beside: the name of a file in the same repository or folder, to return instead.
    """
    if weights.startswith("hf:"):
        return hub_file(weights.removeprefix("hf:"), beside or WEIGHTS_FILE)
    path = Path(weights).expanduser()
    if not path.is_file():
        raise FoproError(
            f"The weights '{weights}' are not a file. Give 'pretrained', 'random', "
            "'hf:owner/repo', or the path of a .safetensors or PyTorch file."
        )
    if beside and not path.with_name(beside).is_file():
        raise FoproError(f"There is no {beside} beside {path}. Copy it from the same repository.")
    return path.with_name(beside or path.name)


def read_state_dict(
    path: Path, wanted: Callable[[str], bool] = lambda key: True
) -> dict[str, np.ndarray]:
    """The `wanted` arrays of a safetensors or PyTorch file. Nested keys are joined with dots."""
    if path.suffix.lower() != ".safetensors":
        arrays = _flatten(pickles.load_torch(path))
        return {key: arrays[key] for key in filter(wanted, arrays)}
    with _open_safetensors(path) as file:
        return {key: file.get_tensor(key) for key in filter(wanted, file.keys())}


def read_rows(path: Path, key: str, rows: np.ndarray) -> np.ndarray:
    """float32[len(rows), W] from a table in a safetensors file. No other row is read."""
    with _open_safetensors(path) as file:
        table = file.get_slice(key)
        if rows.max() >= (count := table.get_shape()[0]):
            raise FoproError(
                f"In {path}, {key} has only {count} rows. Use the tokenizer of these weights."
            )
        return np.concatenate([table[row : row + 1] for row in rows.tolist()]).astype(np.float32)


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    check_readable(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise FoproError(
            f"{path} cannot be read as a safetensors file ({error}). Download or save it again."
        ) from error


def _flatten(checkpoint: Any) -> dict[str, np.ndarray]:
    arrays = {}
    seen = set()  # A pickled dictionary can contain itself.
    pending = deque([("", checkpoint)])
    while pending:
        key, value = pending.popleft()
        if isinstance(value, np.ndarray):
            arrays[key.removesuffix(".")] = value
        elif isinstance(value, Mapping) and id(value) not in seen:
            seen.add(id(value))
            pending.extend((f"{key}{name}.", child) for name, child in value.items())
    return arrays
