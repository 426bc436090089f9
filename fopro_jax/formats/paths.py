"""Checks on the paths that a user names, to read or to write."""

import os
from pathlib import Path

from fopro_jax.errors import FoproError


def existing_path(name: str | Path) -> Path:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's version raises on "~photo.jpg")
    if name == "" or not os.path.exists(path):  # noqa: PTH110 (Path's raises without permission)
        raise FoproError(f"Cannot find {name or 'a path that is empty'}. Check the path.")
    return path


def check_readable(path: Path) -> None:
    """Refuses a file that is missing, empty, or only a Git LFS pointer to the real one."""
    try:
        with path.open("rb") as file:
            head = file.read(64)
    except OSError as error:
        raise FoproError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if not head:
        raise FoproError(f"{path} is empty. Download or save it again.")
    if head.startswith(b"version https://git-lfs"):
        raise FoproError(
            f"{path} is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull` in its repository, or download the file."
        )


def check_unused(output: str | Path) -> Path:
    """The path, unless something is there that writing could replace. An empty folder is fine."""
    path = Path(output).expanduser()
    if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise FoproError(f"{path} already exists. Remove it, or choose another name.")
    return path


def check_utf8(run: Path) -> Path:
    """Orbax and TensorBoard take only paths that are Unicode text."""
    try:
        str(run.resolve()).encode()
    except UnicodeEncodeError as error:
        raise FoproError(
            f"The path {str(run.resolve())!a} is not UTF-8, and a run's must be. "
            "Rename the folder, or use a UTF-8 locale."
        ) from error
    return run
