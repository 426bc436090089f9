"""A user's verdicts on web files, as the report writes them or a spreadsheet saves them."""

import logging
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

from fopro_jax.data.image_set import ImageSet, class_key, group_by_key
from fopro_jax.data.roster import OUTLIER
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.tables import read_table, write_csv

logger = logging.getLogger(__name__)

_VERDICTS = {name: name for name in ("keep", "relabel", "outlier")} | {"drop": "outlier"}


class Correction(NamedTuple):
    """`label` is empty for an outlier. An empty verdict withdraws an earlier correction."""

    verdict: str
    label: str


Corrections = dict[str, Correction]  # By path.


def read_corrections(file: str | Path, web: ImageSet) -> Corrections:
    """Reads a CSV with `path`, and `verdict` or `label` or both.

    Paths and labels come back as `web` spells them. Rows about other files stay as they are.
    """
    row_of = {path: row for row, path in enumerate(web.paths)}
    loose_row_of = {_path_key(path): row for path, row in row_of.items()}
    by_key = group_by_key(web.class_names)
    corrections: Corrections = {}
    lines: dict[str, int] = {}
    overruled = []
    table = read_table(file, ("path",), optional=("verdict", "label"), verbatim=("path", "label"))
    for line, cells in table:
        where, path, label = f"{file}, line {line}", cells["path"], cells["label"]
        verdict, has_label = cells["verdict"].casefold(), bool(label.strip())
        if verdict == "unreadable":
            continue
        if verdict and verdict not in _VERDICTS:
            raise FoproError(
                f"{where}: the verdict is {cells['verdict']!r}. Write keep, relabel or outlier."
            )
        verdict = _VERDICTS.get(verdict, "relabel" if has_label else "")
        if verdict == "relabel" and not has_label:
            raise FoproError(f"{where}: relabel needs a class in the label column.")
        row = row_of.get(path, loose_row_of.get(_path_key(path)))
        if row is not None:
            path, given = web.paths[row], web.class_names[web.labels[row]]
            if verdict == "relabel":
                label = _find_class(label, by_key, where)
                verdict = "keep" if label == given else verdict
            else:
                if has_label and _name_key(label) != _name_key(given):
                    overruled.append(path)
                label = given if verdict == "keep" else ""
        if corrections.setdefault(path, Correction(verdict, label)) != (verdict, label):
            raise FoproError(f"{where}: {path!r} has another verdict on line {lines[path]}.")
        lines[path] = line
    if overruled:
        logger.warning(
            "%s: ignoring the label of %s. To move a file, set its verdict to relabel.",
            *(file, first_few(overruled)),
        )
    return corrections


def write_corrections(stream: TextIO, corrections: Corrections) -> None:
    rows = ((path, *corrections[path]) for path in sorted(corrections))
    write_csv(stream, ("path", *Correction._fields), rows)


def corrected_labels(corrections: Corrections, web: ImageSet) -> dict[int, int]:
    """For each corrected row of `web`, its class or OUTLIER."""
    label_of = {name: label for label, name in enumerate(web.class_names)}
    return {
        row: label_of.get(corrections[path].label, OUTLIER)
        for row, path in enumerate(web.paths)
        if path in corrections and corrections[path].verdict
    }


def _find_class(text: str, by_key: Mapping[str, list[str]], where: str) -> str:
    names = by_key.get(class_key(text)) or [
        name for same in by_key.values() for name in same if _name_key(name) == _name_key(text)
    ]
    if text in names or len(names) == 1:
        return text if text in names else names[0]
    choices = names or [name for same in by_key.values() for name in same]
    raise FoproError(f"{where}: there is no class {text!r}. Write one of {first_few(choices, 20)}.")


def _name_key(name: str) -> str:
    """A spreadsheet saves the class 007 as 7."""
    key = class_key(name)
    return key.lstrip("0") if key.isdecimal() else key


def _path_key(path: str) -> str:
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/").removeprefix("./"))
