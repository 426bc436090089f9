"""Files that appear whole or not at all, and the version of what this package stores."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from fopro_jax.errors import FoproError

FORMAT_VERSION = 4


def check_format(version: Any, run: Path) -> None:
    if version == 2:
        raise FoproError(
            f"{run} has format 2, which no release wrote. Train again in a new folder."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise FoproError(
            f"{run} has format version {version}, and this fopro_jax reads up to "
            f"{FORMAT_VERSION}. Upgrade fopro_jax."
        )


def is_full_disk(error: BaseException) -> bool:
    """By its text, since native libraries pass on no error number."""
    signs = ("No space left", "not enough space", "quota exceeded", "File too large")
    return any(sign in str(error) for sign in signs)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Where to make a file or a new folder that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left it.
    try:
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Opens a `staged` text file."""
    with (
        staged(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream,
    ):
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise FoproError(f"{path} is damaged or not ours. Choose another --workdir.") from error
