"""Finds weight files, on disk or on the Hugging Face hub, and reads them without PyTorch."""

import logging
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy, and so safetensors, about bfloat16.
import numpy as np
import safetensors.numpy

from fopro_jax.errors import FoproError
from fopro_jax.formats import pickles
from fopro_jax.formats.paths import check_readable

logger = logging.getLogger(__name__)


def hub_file(repo: str, filename: str = "model.safetensors") -> Path:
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


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Every array in a safetensors or PyTorch file. Nested keys are joined with dots."""
    if path.suffix.lower() != ".safetensors":
        return _flatten(pickles.load_torch(path))
    check_readable(path)
    try:
        return safetensors.numpy.load_file(path)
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
