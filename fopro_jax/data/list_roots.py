"""Where the paths of a list start from, and whether its files are there."""

import ntpath
import os
import posixpath
from pathlib import Path, PurePath, PureWindowsPath
from typing import TypeVar

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.records import ADDRESS, record_length
from fopro_jax.errors import FoproError
from fopro_jax.formats.tables import encoding_error, is_utf8

Root = TypeVar("Root", bound=PurePath)


def make_relative(root: Root, paths: list[str]) -> tuple[Root, list[str]]:
    """Moves an absolute root up until it holds every path, so that none is absolute or has "..".

    A path can then be joined to any output folder and stay inside it. Paths use "/" throughout.
    """
    system = ntpath if isinstance(root, PureWindowsPath) else posixpath
    if not any(
        path[0] == "/" or path[:3] in ("..", "../") or (system is ntpath and path[1:2] == ":")
        for path in paths
    ):
        return root, paths
    absolute = [system.normpath(system.join(root, path)) for path in paths]
    if system is posixpath:  # It keeps two slashes at the start, where they mean one.
        absolute = ["/" + path.lstrip("/") for path in absolute]
    if len(set(map(system.normcase, absolute))) < len(absolute):
        raise FoproError(f"A file under {root} is listed by two different paths. Keep one.")
    folders = [type(root)(folder) for folder in dict.fromkeys(map(system.dirname, absolute))]
    anchors = sorted({folder.anchor.upper() for folder in folders})
    if len(anchors) > 1 or not folders[0].is_absolute():
        raise FoproError(
            f"The files listed from {root} start at {' and '.join(anchors)}. "
            "Put them on one drive, and give each path in full."
        )
    if root.anchor.upper() in anchors:
        folders.append(root)
    top = system.commonpath([str(folder) for folder in folders])
    inside = (path[len(top) :].replace(system.sep, "/").lstrip("/") for path in absolute)
    return type(root)(top), [path or "." for path in inside]


def check_root(listing: Path, root: Path, paths: list[str]) -> None:
    """A few missing images are masked later, but a wrong root or encoding would mask many."""
    # Our own tables keep the bytes of a file name that is not UTF-8, and that file exists.
    odd = [path for path in paths if not is_utf8(path)]
    if odd and not any(exists(root, path) for path in _sample(odd)):
        raise encoding_error(listing, odd[0])
    found = [path for path in _sample(paths) if exists(root, path)]
    if not found:
        raise FoproError(
            f"Cannot find the files that {listing} names, such as {str(root / paths[0])[:300]!r}. "
            "Set the root to the folder that its paths start from."
        )
    # Sets reuse the names of their shards, and every shard has a record at 0.
    records = [at for at in map(ADDRESS.fullmatch, found) if at and int(at[2])]
    astray = [at[0] for at in records if not _starts_record(root / at[1], int(at[2]))]
    if 2 * len(astray) > len(records):
        raise FoproError(
            f"The shards in {root} are not those that {listing} describes: no record starts at "
            f"{astray[0]}. Set the root to this list's own shards, which must be uncompressed."
        )


def exists(root: Path, path: str) -> bool:
    address = ADDRESS.fullmatch(path)
    return os.path.exists(root / (address[1] if address else path))  # noqa: PTH110 (never raises)


def _sample(paths: list[str]) -> list[str]:
    return list(dict.fromkeys(paths[:100] + paths[:: 1 + len(paths) // 100]))


def _starts_record(shard: Path, offset: int) -> bool:
    try:
        record_length(shard, offset)
    except UnreadableImage:
        return False
    return True
