"""A run's cleaned web images, for any other trainer. The user's files are only read."""

import io
import itertools
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import FORMATS, UnreadableImage
from fopro_jax.data.sources import Source, open_source
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.files import read_json, replacing
from fopro_jax.formats.paths import check_unused
from fopro_jax.formats.tables import read_table, write_csv

FORMS = ("list", "links", "copies")


class Clean(NamedTuple):
    path: str
    label: str


def export_cleaned(
    run: str | Path, output: str | Path, *, form: str = "links", web: Source | None = None
) -> int:
    """Writes the kept and relabelled images under their right labels, and returns how many.

    Held-out files are left out, and so is all but one of each group of copies.

    Args:
        run: A finished run.
        output: A new CSV file for a list, or a new folder for class folders.
        form: `list` of absolute paths, or folders of symbolic `links` or of `copies`.
        web: The run's web images, if they are not where its command said.
    """
    if form not in FORMS:
        raise FoproError(f"There is no form {form!r}. Choose from: {', '.join(FORMS)}.")
    run, target = Path(run).expanduser(), check_unused(output)
    cleaned, images = read_cleaned(run), _open_web(run, web, target)
    row_of = {path: row for row, path in enumerate(images.paths)}
    if missing := [path for path, _ in cleaned if path not in row_of]:
        raise FoproError(
            f"{images.origin} lacks {first_few(missing)}. Give the run's images as --web."
        )
    if form != "copies" and images.file(0) is None:
        raise FoproError(f"The images of {images.origin} are not files. Export copies of them.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if form == "list":
        with replacing(target) as stream:
            rows = ((str(images.file(row_of[path])), label) for path, label in cleaned)
            write_csv(stream, Clean._fields, rows)
        return len(cleaned)
    folders = _folder_names({label for _, label in cleaned})
    for path, label in cleaned:
        try:
            _place(images, row_of[path], target / folders[label], link=form == "links")
        except UnreadableImage as reason:
            raise FoproError(f"Cannot export {path}: {reason}. {target} is incomplete.") from reason
    return len(cleaned)


def read_cleaned(run: Path) -> list[Clean]:
    """From labels.csv, sorted by path. Of copies, the one with the highest score stays."""
    if not (run / "labels.csv").is_file():
        raise FoproError(
            f"{run} has no labels.csv. Give the --workdir of a finished `fopro train`."
        )
    columns = ("path", "label", "verdict", "duplicate_group", "held_out")
    best = {
        # Rows come by rising score, so the last of a group stands.
        (cells["duplicate_group"] or line, cells["label"]): Clean(cells["path"], cells["label"])
        for line, cells in read_table(run / "labels.csv", columns, verbatim=("path", "label"))
        if cells["verdict"] in ("keep", "relabel") and not cells["held_out"]
    }
    if not best:
        raise FoproError(f"{run} kept no web image, so there is nothing to export.")
    return sorted(best.values())


def _open_web(run: Path, web: Source | None, target: Path) -> ImageSet:
    try:
        images = open_source(web or read_json(run / "config.json")["inputs"]["web"]["origin"])
    except FoproError as error:
        raise FoproError(f"{error} --web says where the run's web images are.") from error
    origin = Path(images.origin)
    if origin.is_dir() and target.resolve().is_relative_to(origin.resolve()):
        raise FoproError(f"{target} is inside {origin}. Choose a place elsewhere.")
    return images


def _folder_names(labels: set[str]) -> dict[str, str]:
    """A label from a list may hold slashes, or be `..`. A folder's name may not."""
    folders = {label: re.sub(r"[/\\]|^\.", "_", label) for label in labels}
    if len(set(folders.values())) < len(labels):
        changed = sorted(label for label in labels if folders[label] != label)
        raise FoproError(
            f"{first_few(changed)} would share a folder with another class. Export a list."
        )
    return folders


def _place(images: ImageSet, row: int, folder: Path, link: bool) -> None:
    """Puts an image in a folder under its own name, or a numbered one if that is taken."""
    folder.mkdir(parents=True, exist_ok=True)
    file, name = images.file(row), PurePosixPath(PurePosixPath(images.paths[row]).name)
    if file is None:
        data = images.read(row)
        name = PurePosixPath(
            f"{name}.{Image.open(io.BytesIO(data), formats=FORMATS).format}".lower()
        )
    numbered = (f"{name.stem}-{number}{name.suffix}" for number in itertools.count(2))
    free = (folder / choice for choice in itertools.chain([str(name)], numbered))
    path = next(path for path in free if not path.is_symlink() and not path.exists())
    if file is None:
        path.write_bytes(data)
    elif link:
        path.symlink_to(file)
    else:
        shutil.copyfile(file, path)
