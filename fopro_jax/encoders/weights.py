"""Finds weight files, on disk or on the Hugging Face hub, and reads them without PyTorch."""

import contextlib
import hashlib
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, about bfloat16.
import numpy as np
import safetensors

from fopro_jax.errors import FoproError
from fopro_jax.formats import pickles
from fopro_jax.formats.paths import check_readable

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"


def hub_file(repo: str, filename: str = WEIGHTS_FILE) -> Path:
    """The local copy of a file on the hub. A cached file costs no network request."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(repo, filename)
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Downloading %s from %s on the Hugging Face hub.", filename, repo)
        return Path(hub.hf_hub_download(repo, filename))
    except errors.HFValidationError as error:
        raise FoproError(f"'{repo}' is not a hub name. Write it as hf:owner/repo.") from error
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
        raise FoproError(
            f"The Hugging Face hub has no {filename} in {repo} that you may read. Check the name, "
            "or run `hf auth login` if the repository is private."
        ) from error
    except Exception as error:  # The HTTP client's errors share no base class with the hub's.
        raise FoproError(
            f"{repo} is not cached, and downloading it failed ({type(error).__name__}). Connect to "
            f"the network once, or fetch https://huggingface.co/{repo}/resolve/main/{filename} "
            "elsewhere and give that file's path as the weights."
        ) from error


def sha256(path: Path) -> str:
    """Of a file's content. The hub's cache names a large file by it, which saves reading that."""
    check_readable(path)
    blob = path.resolve()
    if blob.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{64}", blob.name):
        return blob.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
