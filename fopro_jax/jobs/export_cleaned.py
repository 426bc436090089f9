"""A run's cleaned web images, for any other trainer. The user's files are only read."""

import io
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image

from fopro_jax.copies.holding_out import LEAK
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import FORMATS, UnreadableImage
from fopro_jax.data.roster import Role
from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.contents import content_ids
from fopro_jax.formats.class_folders import check_apart, class_folders
from fopro_jax.formats.files import read_json, replacing
from fopro_jax.formats.paths import check_unused
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.formats.tables import read_table, write_csv
from fopro_jax.jobs import kept_corrections
from fopro_jax.jobs.inputs import reopen
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.review.corrections import answers
from fopro_jax.review.findings import Findings

FORMS = ("list", "links", "copies")


class Clean(NamedTuple):
    path: str
    label: str
    content: str


def export_cleaned(
    run: str | Path,
    output: str | Path,
    *,
    form: str = "links",
    web: Source | None = None,
    photos: bool = False,
) -> int:
    """Writes the kept and relabelled images under their right labels, and returns how many.

    Held-out files are left out, and so is all but one of each group of copies.

    Args:
        run: A finished run.
        output: A new CSV file for a list, or a new folder for class folders.
        form: `list` of absolute paths, or folders of symbolic `links` or of `copies`.
        web: The run's web files, if they are not where its command said.
        photos: Adds the trusted photos, and the field photos that you have labelled.
    """
    if form not in FORMS:
        raise FoproError(f"There is no form {form!r}. Choose from: {', '.join(FORMS)}.")
    run, target = Path(run).expanduser(), check_unused(output)
    found = _labelled_photos(run, target) if photos else []
    if not (found and "web" not in read_json(locate(run, "config.json"))["inputs"]):
        cleaned, images = read_cleaned(run), _open_web(run, web, target)
        rows = zip(_find_rows(cleaned, images), cleaned, strict=True)
        found = [(images, row, one.label) for row, one in rows] + found
    if form != "copies" and (odd := next((x for x, row, _ in found if not x.file(row)), None)):
        raise FoproError(f"The images of {odd.origin} are not files. Export copies of them.")
    if form == "list":
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as stream:
            write_csv(stream, ("path", "label"), ((str(x.file(row)), y) for x, row, y in found))
        return len(found)
    with class_folders(target, (label for *_, label in found), link=form == "links") as place:
        for images, row, label in found:
            try:
                place(label, *_as_file(images, row))
            except UnreadableImage as reason:
                raise FoproError(f"Cannot export {images.paths[row]}: {reason}.") from reason
    return len(found)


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
    check_apart(target, [images.origin])
    return images


def _labelled_photos(run: Path, target: Path) -> list[tuple[ImageSet, int, str]]:
    """The trusted photos that are not doubted, and the field photos that the user has labelled."""
    stored = StoredRun.open(run, {})
    catalogue, files = stored.catalogue, stored.findings.files
    names, found = (*catalogue.class_names, ""), []
    said = answers(kept_corrections.read_kept(run, catalogue), catalogue)
    for row in np.flatnonzero(catalogue.roles != Role.WEB).tolist():
        is_withdrawn = row in stored.findings.answers
        label = (
            names[said[row]]
            if row in said
            else files[row].given_label
            if is_withdrawn
            else files[row].label
        )
        if label and files[row].verdict != "unreadable":
            try:
                stored.read(row)
            except UnreadableImage as reason:
                raise FoproError(f"Cannot export {files[row].path}: {reason}.") from reason
            found.append((*stored.sets.locate(row), label))
    check_apart(target, [stored.sets.shots.origin] * bool(len(stored.sets.shots)))
    return found


def _as_file(images: ImageSet, row: int) -> tuple[str, Path | bytes]:
    """An image's name, and its file or its bytes."""
    name = PurePosixPath(images.paths[row]).name
    if file := images.file(row):
        return name, file
    data = images.read(row)
    return f"{name}.{Image.open(io.BytesIO(data), formats=FORMATS).format}".lower(), data
