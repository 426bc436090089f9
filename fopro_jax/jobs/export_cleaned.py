"""A run's cleaned web images, for any other trainer. The user's files are only read."""

import io
import itertools
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from PIL import Image

from fopro_jax.copies.holding_out import LEAK
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import FORMATS, UnreadableImage
from fopro_jax.data.roster import Role
from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.contents import content_ids
from fopro_jax.formats.files import read_json, replacing, staged
from fopro_jax.formats.paths import check_unused
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.formats.tables import read_table, write_csv
from fopro_jax.jobs import kept_corrections
from fopro_jax.jobs.inputs import reopen
from fopro_jax.review.corrections import answers
from fopro_jax.review.findings import Findings

FORMS = ("list", "links", "copies")


class Clean(NamedTuple):
    path: str
    label: str
    content: str


def export_cleaned(
    run: str | Path, output: str | Path, *, form: str = "links", web: Source | None = None
) -> int:
    """Writes the kept and relabelled images under their right labels, and returns how many.

    Held-out files are left out, and so is all but one of each group of copies.

    Args:
        run: A finished run.
        output: A new CSV file for a list, or a new folder for class folders.
        form: `list` of absolute paths, or folders of symbolic `links` or of `copies`.
        web: The run's web files, if they are not where its command said.
    """
    if form not in FORMS:
        raise FoproError(f"There is no form {form!r}. Choose from: {', '.join(FORMS)}.")
    run, target = Path(run).expanduser(), check_unused(output)
    cleaned, images = read_cleaned(run), _open_web(run, web, target)
    found = list(zip(_find_rows(cleaned, images), (one.label for one in cleaned), strict=True))
    if form != "copies" and images.file(0) is None:
        raise FoproError(f"The images of {images.origin} are not files. Export copies of them.")
    target.parent.mkdir(parents=True, exist_ok=True)
    if form == "list":
        with replacing(target) as stream:
            rows = ((str(images.file(row)), label) for row, label in found)
            write_csv(stream, ("path", "label"), rows)
        return len(cleaned)
    folders = _folder_names({label for _, label in found})
    if target.is_dir():  # It is empty.
        if os.path.ismount(target) or target.samefile("."):
            raise FoproError(f"{target} cannot be replaced. Name a new folder inside it.")
        target.rmdir()
    with staged(target) as partial:
        for row, label in found:
            try:
                _place(images, row, partial / folders[label], link=form == "links")
            except UnreadableImage as reason:
                raise FoproError(f"Cannot export {images.paths[row]}: {reason}.") from reason
    return len(cleaned)


def read_cleaned(run: Path) -> list[Clean]:
    """From labels.csv and any later corrections. Of copies, the one with the best score stays."""
    if not (file := locate(run, "labels.csv")).is_file():
        raise FoproError(
            f"{run} has no labels.csv. Give the --workdir of a finished `fopro train`."
        )
    columns = ("path", "label", "verdict", "duplicate_group", "held_out")
    later, best = _later_labels(run), {}
    table = list(read_table(file, columns, optional=("content",), verbatim=("path", "label")))
    settled = {cells["duplicate_group"] for _, cells in table if later.get(cells["path"])} - {""}
    for line, cells in table:
        path, is_held_out = cells["path"], bool(cells["held_out"])
        label = cells["label"] if cells["verdict"] in ("keep", "relabel") else ""
        if path in later and cells["verdict"] != "unreadable":
            label, is_held_out = later[path], cells["held_out"] == LEAK
        elif cells["duplicate_group"] in settled:  # The corrected copy stands for it.
            continue
        if label and not is_held_out:
            # Rows come by rising score, so the last of a group stands.
            best[cells["duplicate_group"] or line, label] = Clean(path, label, cells["content"])
    if not best:
        raise FoproError(f"{run} kept no web file, so there is nothing to export.")
    return sorted(best.values())


def _later_labels(run: Path) -> dict[str, str]:
    """By path, the label of each corrected web file, whether or not the run has obeyed it yet."""
    if not (run / kept_corrections.FILE).exists() or not (findings := Findings.load(run)):
        return {}
    catalogue, names = findings.catalogue(), (*findings.class_names, "")
    found = answers(kept_corrections.read_kept(run, catalogue), catalogue)
    return {
        catalogue.paths[row]: names[label]
        for row, label in found.items()
        if catalogue.roles[row] == Role.WEB
    }


def _find_rows(cleaned: list[Clean], images: ImageSet) -> list[int]:
    """Each picture's row, wherever it now lies. Format 1 knew a picture by its path alone."""
    contents = content_ids(images) if any(one.content for one in cleaned) else [""] * len(images)
    row_of = {content: row for row, content in enumerate(contents) if content}
    at_path = {path: row for row, path in enumerate(images.paths)}
    rows = []
    for path, _, content in cleaned:
        is_in_place = path in at_path and content in ("", contents[at_path[path]])
        rows.append(at_path[path] if is_in_place else row_of.get(content, -1))
    if missing := [one.path for one, row in zip(cleaned, rows, strict=True) if row < 0]:
        raise FoproError(
            f"{images.origin} lacks the pictures that the run judged as {first_few(missing)}. Give "
            "the run's images as --web, or run its command again to judge those that are there now."
        )
    return rows


def _open_web(run: Path, web: Source | None, target: Path) -> ImageSet:
    try:
        images = reopen(read_json(locate(run, "config.json"))["inputs"]["web"], web)
    except FoproError as error:
        raise FoproError(f"{error} --web says where the run's web files are.") from error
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
        try:
            path.symlink_to(file)
        except OSError as error:  # Windows wants a special right, and FAT has no links at all.
            raise FoproError(
                f"Cannot make a link: {error.strerror}. Export --copies or a --list instead."
            ) from error
    else:
        shutil.copyfile(file, path)
