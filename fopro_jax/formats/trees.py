"""Trees of arrays on disk, in Orbax, with a checksum."""

import contextlib
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from fopro_jax.errors import FoproError
from fopro_jax.formats.files import is_full_disk


def solo_orbax() -> ocp.Context:
    """Inside this context, Orbax reads and writes on this host and waits for no other."""
    context = ocp.Context()
    if jax.process_count() > 1:  # Before 0.12.13, Orbax cannot save with `active_processes`.
        context.multiprocessing.primary_host = jax.process_index()
        context.multiprocessing.active_processes = {jax.process_index()}
    return context


def checksum(tree: Any) -> int:
    """Of the arrays' bytes, in any order. Orbax does not notice every flipped bit."""
    leaves = map(np.asarray, jax.tree.leaves(tree))
    return sum(zlib.crc32(np.ravel(leaf).view(np.uint8).data) for leaf in leaves) % 2**32


def save_tree(path: Path, tree: Any, metadata: dict[str, Any]) -> None:
    """`ocp.save` for one host alone. That function waits for all, whatever its context says.

    Call it inside `explaining_writes`.
    """
    tree = jax.device_get(tree)  # Orbax would restore an array only onto the device that it was on.
    context = solo_orbax()
    context.array.saving.use_compression = False  # Weights would shrink by 7%, and slowly.
    context.memory.deepcopy_host_arrays = False
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as steps:
        with ocp.training.Checkpointer(Path(steps).resolve(), context=context) as orbax:
            orbax.save(0, tree, custom_metadata=metadata | {"checksum": checksum(tree)})
        Path(steps, "0").rename(path)


def load_tree(path: Path, like: Any = None) -> tuple[Any, dict[str, Any]]:
    """A checkpoint's arrays and metadata."""
    damaged = FoproError(f"{path} is damaged. Copy it again, or train again with --overwrite.")
    try:
        with solo_orbax():
            metadata = dict(ocp.metadata(path.resolve()).custom_metadata)
            tree = ocp.load(path.resolve(), like)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise damaged from error
    if metadata.pop("checksum", None) != checksum(tree):
        raise damaged
    return tree, metadata


@contextlib.contextmanager
def explaining_writes(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # TensorStore raises the latter.
        cause = "the disk is full" if is_full_disk(error) else str(error).splitlines()[0][:200]
        raise FoproError(
            f"Saving {path} failed: {cause}. Put that right, and run the same command again. "
            "What was saved before is unharmed."
        ) from error
