"""Lets a rerun take over a large folder from the run that it replaces, and not write it again.

A folder's seal is a checksum of its files and of a name for what they hold.
"""

import os
import shutil
from pathlib import Path

import google_crc32c

_SEAL = "seal.txt"


def seal(folder: Path, name: str) -> None:
    (folder / _SEAL).write_bytes(_checksum(folder, name))


def take_over(earlier: Path, folder: Path, name: str) -> bool:
    """Gives `folder` the files of `earlier`, if that was sealed under this name and is unharmed."""
    try:
        # A run folder may come from anywhere, and its links must not bring in other files.
        if any(path.is_symlink() for path in (earlier, *earlier.rglob("*"))):
            return False
        if (earlier / _SEAL).read_bytes() != _checksum(earlier, name):
            return False
        shutil.copytree(earlier, folder, copy_function=os.link)
    except OSError:  # Also on a drive that has no hard links.
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True


def _checksum(folder: Path, name: str) -> bytes:
    checksum = google_crc32c.Checksum(name.encode())
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _SEAL:
            checksum.update(os.fsencode(path.relative_to(folder).as_posix()))
            with path.open("rb") as file:
                while chunk := file.read(2**20):
                    checksum.update(chunk)
    return bytes(checksum.hexdigest())
