"""Writes a new folder of class folders, whole or not at all. The images are only read."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.files import staged

Place = Callable[[str, str, Path | bytes], None]  # By class and file name, an image.


@contextlib.contextmanager
def class_folders(target: Path, labels: Iterable[str], *, link: bool) -> Iterator[Place]:
    """`target` must be unused. A file becomes a symbolic link to it, or else a copy."""
    folders = _folder_names(set(labels))
    if target.is_dir():  # It is empty.
        if os.path.ismount(target) or target.samefile("."):
            raise FoproError(f"{target} cannot be replaced. Name a new folder inside it.")
        target.rmdir()
    target.parent.mkdir(parents=True, exist_ok=True)
    with staged(target) as partial:
        partial.mkdir()
        yield lambda label, name, image: _place(partial / folders[label], name, image, link)


def check_apart(target: Path, sources: Iterable[str | Path]) -> None:
    """Refuses a place among the images, where it would be taken for more of them."""
    for source in map(Path, sources):
        if source.is_dir() and target.resolve().is_relative_to(source.resolve()):
            raise FoproError(f"{target} is inside {source}. Choose a place elsewhere.")


def _folder_names(labels: set[str]) -> dict[str, str]:
    """A label from a list may hold slashes, or be `..`. A folder's name may not."""
    folders = {label: re.sub(r"[/\\]|^\.", "_", label) for label in labels}
    if len(set(folders.values())) < len(labels):
        changed = sorted(label for label in labels if folders[label] != label)
        raise FoproError(
            f"{first_few(changed)} would share a folder with another class. Export a list."
        )
    return folders


def _place(folder: Path, file_name: str, image: Path | bytes, link: bool) -> None:
    """Under its own name, or a numbered one if that is taken."""
    folder.mkdir(exist_ok=True)
    name = PurePosixPath(file_name)
    numbered = (f"{name.stem}-{number}{name.suffix}" for number in itertools.count(2))
    free = (folder / choice for choice in itertools.chain([file_name], numbered))
    path = next(path for path in free if not path.is_symlink() and not path.exists())
    if isinstance(image, bytes):
        path.write_bytes(image)
    elif link:
        try:
            path.symlink_to(image)
        except OSError as error:  # Windows wants a special right, and FAT has no links at all.
            raise FoproError(
                f"Cannot make a link: {error.strerror}. Use a list, or export --copies instead."
            ) from error
    else:
        shutil.copyfile(image, path)
