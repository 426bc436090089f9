"""Folders of class folders, as scrapers, phones and cloud drives leave them."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fopro_jax.data.class_checks import are_downloads, check_folders
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import has_image_header
from fopro_jax.data.stores import Files
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.paths import existing_path
from fopro_jax.formats.tables import read_lines

logger = logging.getLogger(__name__)

_SYSTEM_NAMES = {
    *("__macosx", "icon\r", "thumbs.db", "desktop.ini", "$recycle.bin"),
    *("system volume information", "@eadir", "@recycle", "@recently-snapshot", "#recycle"),
    *("#snapshot", "lost+found", "__pycache__"),
}
# Files that end like this are left out unless their content is an image.
_SIDECAR_ENDINGS = (
    *(".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".yaml", ".yml", ".md", ".log"),
    *(".html", ".htm", ".css", ".js", ".py", ".ipynb", ".sh", ".pdf", ".docx", ".xlsx"),
    *(".xmp", ".aae", ".mov", ".mp4", ".webm", ".avi", ".npy", ".npz", ".parquet"),
    *(".ini", ".db", ".sqlite", ".lnk", ".url", ".webloc", ".gdoc", ".gsheet", ".zip", ".tar"),
    *(".gz", ".tmp", ".part", ".crdownload", "zone.identifier", "com.dropbox.attrs"),
    *("readme", "license", "licence"),
)


def open_folder(folder: Path) -> ImageSet:
    """Each subfolder is a class, and holds its images at any depth. Classes are sorted."""
    return _as_classes(folder, *_contents(folder))


def open_class_or_classes(folder: Path) -> ImageSet:
    """A folder of class folders, or one class's folder, which gives the class its name."""
    files, loose = _contents(folder)
    filled = [name for name in files if files[name]]
    inside = sum(map(len, files.values()))
    are_strays = 10 * len(loose) <= inside
    if are_downloads(filled) or len(loose) >= inside or (len(filled) == 1 and not are_strays):
        name = _absolute(folder).name
        logger.info("Taking all of %s as the one class %r.", folder, name)
        return open_as_one_class(folder, name)
    if not are_strays:
        raise FoproError(
            f"{folder} holds {len(loose):,} images beside the folders {first_few(filled)}, so it "
            "could be one class or several. If those folders are classes, move the images into "
            "them. If all is one class, pass a folder that holds only this one."
        )
    return _as_classes(folder, files, loose)


def open_as_one_class(folder: Path, name: str) -> ImageSet:
    """The images at any depth of a folder, sorted."""
    root = folder.resolve()
    if not (paths := _walk(folder, set(root.parents))):
        raise FoproError(f"{folder} holds no images. Pass a folder of images.")
    labels = np.zeros(len(paths), np.int32)
    return ImageSet(
        paths=paths, labels=labels, class_names=(name,), origin=str(folder), store=Files(root)
    )


def find_images(paths: Iterable[str | Path]) -> list[Path]:
    """Each file named, and the images at any depth of each folder named, sorted; no repeats."""
    found: list[Path] = []
    for path in map(existing_path, paths):
        if not path.is_dir():
            found.append(path)
        elif files := _walk(path, set(path.resolve().parents)):
            found.extend(path / file for file in files)
        else:
            raise FoproError(f"{path} holds no images. Pass image files, or folders of them.")
    return list(dict.fromkeys(found))


def _contents(folder: Path) -> tuple[dict[str, list[str]], list[str]]:
    """The images within each subfolder, and those beside the subfolders."""
    subfolders, loose = _scan(folder)
    root, excluded = folder.resolve(), _excluded_paths(_absolute(folder))
    above = {root, *root.parents}
    files = {
        name: [file for file in _walk(folder / name, above) if f"{name}/{file}" not in excluded]
        for name in subfolders
        if (folder / name).resolve() not in above
    }
    return files, loose


def _as_classes(folder: Path, files: dict[str, list[str]], loose: list[str]) -> ImageSet:
    empty = [name for name in files if not files[name]]
    files = {name: found for name, found in files.items() if found}
    if not files:
        problem = "holds images but no class folders" if loose else "holds no images"
        raise FoproError(
            f"{folder} {problem}. Pass a folder with one subfolder per class, "
            "such as photos/ for photos/cat/1.jpg."
        )
    check_folders(folder, files)
    if empty:
        logger.warning("%s: leaving out folders with no images: %s.", folder, first_few(empty))
    if loose:
        logger.warning("%s: leaving out files in no class folder: %s.", folder, first_few(loose))
    counts = [len(found) for found in files.values()]
    return ImageSet(
        paths=[f"{name}/{file}" for name, found in files.items() for file in found],
        labels=np.repeat(np.arange(len(files), dtype=np.int32), counts),
        class_names=tuple(files),
        origin=str(folder),
        store=Files(folder.resolve()),
    )


def _absolute(folder: Path) -> Path:
    return Path(os.path.abspath(folder))  # noqa: PTH100 (keeps the names of links)


def _walk(top: Path, above: set[Path]) -> list[str]:
    """Sorted paths relative to top. Follows links, but not to a folder seen or in `above`."""
    seen, pending = set(above), [""]
    found: list[str] = []
    while pending:
        prefix = pending.pop()
        target = (top / prefix).resolve()
        if target not in seen:
            seen.add(target)
            folders, files = _scan(top / prefix)
            pending.extend(f"{prefix}{name}/" for name in reversed(folders))
            found.extend(prefix + name for name in files)
    return sorted(found)


def _scan(folder: Path) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's subfolders, and of its files that may be images."""
    folders, files = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name.lower()
                if name.startswith((".", "~$")) or name in _SYSTEM_NAMES:
                    continue
                if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
                    files.append(entry.name)  # A broken link is an image that went missing.
                elif entry.is_dir():
                    folders.append(entry.name)
                elif entry.is_file() and (
                    not name.endswith(_SIDECAR_ENDINGS) or has_image_header(entry.path)
                ):
                    files.append(entry.name)
    except OSError as error:
        raise FoproError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(folders), sorted(files)


def _excluded_paths(folder: Path) -> set[str]:
    """What WebFG496's train-list-filter.txt, beside train/, says to leave out."""
    listing = folder.parent / f"{folder.name}-list-filter.txt"
    if not listing.is_file():
        return set()
    paths = {line.strip().split(": ")[0].removeprefix("./") for line in read_lines(listing)} - {""}
    logger.info("Leaving out the %d files that %s names.", len(paths), listing)
    return {path.removeprefix(f"{folder.name}/") for path in paths}
