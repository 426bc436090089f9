"""A user's verdicts on files, as this package writes them or a spreadsheet saves them.

A correction is about a picture. It follows that picture to a new name, and never passes to
another that takes its place.
"""

import difflib
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from fopro_jax.data.image_set import group_by_key
from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.formats.tables import (
    ALIASES,
    encoding_error,
    is_utf8,
    read_header,
    read_table,
    write_csv,
)
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.class_edits import Edits, as_rows, is_about_class

logger = logging.getLogger(__name__)

_VERDICTS = {name: name for name in ("keep", "relabel", "outlier")} | {"drop": "outlier"}
_ROLES = {role.source: role for role in Role} | {"trusted": Role.TRUSTED}


class Key(NamedTuple):
    """A picture. `content` is empty if its file has never been seen."""

    role: Role
    path: str
    content: str


class Correction(NamedTuple):
    """`label` is empty for an outlier. An empty verdict withdraws an earlier correction."""

    verdict: str
    label: str


Corrections = dict[Key, Correction]


def read_corrections(
    file: str | Path,
    catalogue: Catalogue,
    seen_at: Callable[[Role, str, Correction], str] = lambda role, path, correction: "",
    judged: Callable[[], Catalogue | None] = lambda: None,
) -> Corrections:
    """Reads a CSV with `path`, and `verdict` or `label` or both.

    Paths and labels come back as the catalogue spells them. Rows about other files stay as they
    are. For a row with no `content`, `seen_at` gives that of the picture that the user meant, or
    "" for the one that is there now. `judged` gives the files of the last run, which tell a renamed
    class from an unknown one, and a renamed file from its copy.
    """
    by_key, names = _classes_by_key(catalogue), (*catalogue.class_names, "")
    corrections: Corrections = {}
    lines: dict[Key, int] = {}
    overruled = []
    new_name = functools.cache(lambda name: _new_name(name, judged(), catalogue))
    for line, cells in _read_rows(file):
        where, path, label = f"{file}, line {line}", cells["path"], cells["label"]
        verdict, has_label = cells["verdict"].casefold(), bool(label.strip())
        if verdict == "unreadable":
            continue
        if has_label and class_key(label) not in by_key:
            label = new_name(label)
        if verdict and verdict not in _VERDICTS:
            raise FoproError(
                f"{where}: the verdict is {cells['verdict']!r}. Write keep, relabel or outlier."
            )
        verdict = _VERDICTS.get(verdict, "relabel" if has_label else "")
        if verdict == "relabel" and not has_label:
            raise FoproError(f"{where}: relabel needs a class in the label column.")
        role, row = _find_row(catalogue, cells["source"], path)
        content, correction = cells["content"], Correction(verdict, label)
        if not content.startswith("sha256:"):
            content = ""  # A column of the user's own may have that name.
        if row is None and not content and not is_utf8(path):
            raise encoding_error(file, path)
        if row is not None:
            path, given = catalogue.paths[row], names[catalogue.labels[row]]
            if content in ("", catalogue.read_content(row)):
                if verdict == "relabel" or (verdict == "keep" and not given):
                    label = _find_class(label, by_key, where)
                    correction = _given_as(label, given, catalogue)
                else:
                    if has_label and _name_key(catalogue.aliases.get(label, label)) != _name_key(
                        given
                    ):
                        overruled.append(path)
                    correction = Correction(verdict, given if verdict == "keep" else "")
            content = content or seen_at(role, path, correction) or catalogue.read_content(row)
        picture = Key(role, path, content)
        for key, entry in _follow(catalogue, judged, picture, correction, by_key, where):
            if key.path != path:  # Its own row, if it has one, says more.
                corrections.setdefault(key, entry)
            elif key in lines and corrections[key] != entry:
                raise FoproError(f"{where}: {path!r} has another verdict on line {lines[key]}.")
            else:
                corrections[key], lines[key] = entry, line
    if overruled:
        logger.warning(
            "%s: ignoring the label of %s. To move a file, set its verdict to relabel.",
            *(file, first_few(overruled)),
        )
    return corrections


def moved_to(file: Path, catalogue: Catalogue | None = None) -> list[str]:
    """The labels that the file gives: to any file, or to those of the `catalogue`."""
    labels = (
        cells["label"].strip()
        for _, cells in _read_rows(file)
        if cells["verdict"].casefold() in ("", "relabel")
        and not (catalogue and _find_row(catalogue, cells["source"], cells["path"])[1] is None)
    )
    return [label for label in dict.fromkeys(labels) if label and is_utf8(label)]


def unknown_labels(file: Path, catalogue: Catalogue) -> list[str]:
    """Those of `moved_to` that are no class."""
    known = set(map(_name_key, (*catalogue.class_names, *catalogue.aliases)))
    labels = {_name_key(label): label for label in reversed(moved_to(file, catalogue))}
    return [label for key, label in labels.items() if key not in known]


def write_corrections(stream: TextIO, corrections: Corrections, edits: Edits) -> None:
    rows = (
        (key.path, *corrections[key], key.role.source, key.content) for key in sorted(corrections)
    )
    write_csv(stream, ("path", *Correction._fields, "source", "content"), [*as_rows(edits), *rows])


def row_of(catalogue: Catalogue, key: Key) -> int | None:
    """The row that holds this picture at this path."""
    row = catalogue.find(key.role, key.path)
    return row if row is not None and catalogue.read_content(row) == key.content else None


def answers(corrections: Corrections, catalogue: Catalogue) -> dict[int, int]:
    """For each corrected row in order, its class or OUTLIER."""
    label_of = {name: label for label, name in enumerate(catalogue.class_names)}
    found = (
        (row, label_of.get(catalogue.aliases.get(correction.label, correction.label), OUTLIER))
        for key, correction in corrections.items()
        if correction.verdict and (row := row_of(catalogue, key)) is not None
    )
    return dict(sorted(found))


def _read_rows(file: str | Path) -> list[tuple[int, dict[str, str]]]:
    """Refuses a file whose answers may stand in a column that would be passed over."""
    optional = ("verdict", "label", "source", "content")
    table = read_table(
        file, ("path",), optional=optional, aliases=ALIASES, verbatim=("path", "label")
    )
    rows = [(line, cells) for line, cells in table]
    header = set(read_header(file, "path", ALIASES["path"]))
    known = {name.replace("_", "") for name in (*optional, "path", *ALIASES["path"])}
    labels = header & {name.replace("_", "") for name in ("label", *ALIASES["label"])}
    if len(labels) > 1:
        raise FoproError(f"{file} has the columns {first_few(sorted(labels))}. Keep one of them.")
    is_blank = not any(cells["verdict"] or cells["label"].strip() for _, cells in rows)
    if not (labels or "verdict" in header) or (
        rows and is_blank and header - known - labels - {""}
    ):
        raise FoproError(
            f"{file} gives no verdict. Fill in a column called verdict or label. To withdraw "
            "corrections, give the columns path and verdict alone."
        )
    return [(line, cells) for line, cells in rows if not is_about_class(cells)]


def _classes_by_key(catalogue: Catalogue) -> dict[str, list[str]]:
    """A correction keeps the name that it was given under, in case an edit is withdrawn."""
    return group_by_key(list(catalogue.aliases)) | group_by_key(catalogue.class_names)


def _given_as(label: str, given: str, catalogue: Catalogue) -> Correction:
    is_own = label == given and given not in catalogue.aliases.values()
    return Correction("keep" if is_own else "relabel", label)


def _find_row(catalogue: Catalogue, source: str, path: str) -> tuple[Role, int | None]:
    """With no source, a path means a web file if there is one."""
    roles = [_ROLES[source.casefold()]] if source.casefold() in _ROLES else list(Role)
    found = ((role, row) for role in roles if (row := catalogue.find(role, path)) is not None)
    return next(found, (roles[0], None))


def _follow(
    catalogue: Catalogue,
    judged: Callable[[], Catalogue | None],
    key: Key,
    correction: Correction,
    by_key: Mapping[str, list[str]],
    where: str,
) -> Iterable[tuple[Key, Correction]]:
    """The correction as it is, and at each path that its picture has moved to."""
    if not key.content or row_of(catalogue, key) is not None:
        return [(key, correction)]
    moved, now = [], catalogue.with_content(key.role, key.content)
    last = judged() if correction.verdict == "outlier" else None
    before = last.with_content(key.role, key.content) if last else {}
    if before.keys() - {key.path}:  # Its copies stay, whether it was deleted or has moved.
        new = now.keys() - before if key.path in before and len(now) >= len(before) else ()
        now = {path: now[path] for path in difflib.get_close_matches(key.path, new, 1, 0)}
    for path, row in now.items():
        given = (*catalogue.class_names, "")[catalogue.labels[row]]
        entry = Correction(correction.verdict, "")
        if correction.verdict in ("keep", "relabel"):
            label = _find_class(correction.label or given, by_key, where)
            entry = _given_as(label, given, catalogue)
        moved.append((key._replace(path=path), entry))
    return [(key, correction), *moved]


def _new_name(name: str, before: Catalogue | None, now: Catalogue) -> str:
    """The class that now holds most of the pictures that the class `name` held, or else `name`."""
    if before is None or name not in before.class_names:
        return name
    held = set(itertools.compress(before.contents, before.labels == before.class_names.index(name)))
    labels = now.labels[[content in held for content in now.contents] & (now.labels != OUTLIER)]
    counts = np.bincount(labels, minlength=1)
    return now.class_names[counts.argmax()] if counts.max() > len(held) / 2 else name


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
