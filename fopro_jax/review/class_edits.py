"""Classes that a user adds, renames, merges or removes: the rows of a corrections file about them.

Like a file's correction, an edit is about pictures. It follows its folder to a new name.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fopro_jax.data.image_set import group_by_key
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.formats.tables import ALIASES, encoding_error, is_utf8, read_table
from fopro_jax.review.catalogue import Catalogue

SOURCE, ACTIONS = "class", ("add", "rename", "merge", "remove")
_SAMPLED = 5


class Edit(NamedTuple):
    """An empty `action` withdraws an earlier edit.

    Attributes:
        label: What a renamed or merged class becomes.
        contents: A few pictures of its folder, with spaces between.
    """

    action: str
    label: str = ""
    contents: str = ""


Edits = dict[str, Edit]  # By the name of the class.


def is_about_class(cells: Mapping[str, str]) -> bool:
    """`remove` beside a file's path is a slip for `outlier`, and gets that message."""
    is_file = Path(cells["path"]).suffix and "/" in cells["path"].replace("\\", "/")
    return cells["source"].casefold() == SOURCE or (
        cells["verdict"].casefold() in ACTIONS and not is_file
    )


def read_edits(file: str | Path) -> Edits:
    edits: Edits = {}
    optional = "verdict", "label", "source", "content"
    for line, cells in read_table(
        file, ("path",), optional=optional, aliases=ALIASES, verbatim=("path", "label")
    ):
        if not is_about_class(cells):
            continue
        name, action, label = cells["path"], cells["verdict"].casefold(), cells["label"]
        if action not in ("", *ACTIONS):
            raise FoproError(f"{file}, line {line}: a class takes {first_few(ACTIONS)}.")
        has_label = action in ("rename", "merge")
        if not name.strip() or has_label != bool(label.strip()):
            raise FoproError(
                f"{file}, line {line}: give the class as the path, and a label only to rename or "
                "merge it."
            )
        if not is_utf8(label):
            raise encoding_error(file, label)
        edit = Edit(action, label if has_label else "", cells["content"])
        if edits.setdefault(name, edit) != edit:
            raise FoproError(f"{file}, line {line}: the class {name!r} has another row.")
    return edits


def as_rows(edits: Edits) -> Iterator[tuple[str, ...]]:
    return ((name, x.action, x.label, SOURCE, x.contents) for name, x in edits.items())


def with_edits(kept: Edits, given: Edits, classes: Sequence[str]) -> Edits:
    """Both, with names spelt as the folders' `classes` and the earlier edits spell them."""
    edits = dict(kept)
    for typed, edit in given.items():
        known = [*classes, *edits, *(x.label for x in edits.values() if x.label)]
        name, label = _spelt(typed, known), _spelt(edit.label, known)
        label = edit.label if label == name else label  # Only its spelling is to change.
        needed = [name] * (edit.action != "add") + [label] * (edit.action == "merge")
        if lacking := [one for one in needed if edit.action and one not in known]:
            raise FoproError(
                f"There is no class {lacking[0]!r} to {edit.action}. Write one of "
                f"{first_few(classes, 20)}."
            )
        if label in kept and label not in given and resolve(edits)[label] == name:
            del edits[label]  # It gets its old name back.
        elif label in edits and resolve(edits).get(label, label) != label and label not in given:
            raise FoproError(f"{label!r} has been changed. Withdraw that, or use another name.")
        edits[name] = edit._replace(label=label, contents=edits.get(name, edit).contents)
        if edit.action == "merge" and label in classes:  # So that its folder can be followed.
            edits.setdefault(label, Edit("merge", label))
        edits = {key: one for key, one in edits.items() if one.action}
    return edits


def resolve(edits: Edits) -> dict[str, str]:
    """What each edited class is called in the end. A removed one is called ""."""

    def end_of(name: str, passed: tuple[str, ...] = ()) -> str:
        if name in passed:
            raise FoproError(f"The corrections rename {first_few(passed)} in a circle.")
        if name not in edits or edits[name].action == "add" or edits[name].label == name:
            return name
        return end_of(edits[name].label, (*passed, name))

    return {name: end_of(name) for name in edits}


def anchored(edits: Edits, folders: Catalogue) -> Edits:
    """With each edit on the folder that now holds its pictures, and a new sample of them."""
    names, edits = folders.class_names, dict(edits)
    for name, edit in list(edits.items()):
        if name not in names and (sampled := set(edit.contents.split())):
            is_found = np.array([content in sampled for content in folders.contents], bool)
            votes = collections.Counter(folders.labels[is_found & (folders.labels >= 0)].tolist())
            for label, count in votes.most_common(1):
                if count > len(sampled) / 2 and names[label] != edit.label:
                    edits.setdefault(names[label], edit)
    for label, name in enumerate(names):
        if name in edits and edits[name].action != "add":
            rows = np.flatnonzero(folders.labels == label)
            some = map(folders.read_content, rows[:: 1 + len(rows) // _SAMPLED].tolist())
            edits[name] = edits[name]._replace(contents=" ".join(filter(None, some)))
    return edits


def _spelt(name: str, known: Sequence[str]) -> str:
    return name if name in known else group_by_key(known).get(class_key(name), [name])[0]
