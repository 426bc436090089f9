"""All that a run found out about its files. A page can be built from this and the images."""

import collections
import dataclasses
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.predictions import Scored
from fopro_jax.review.verdicts import CORRECTED, Verdict

FILE = "findings.npz"
# (x, y, kind, class, row): a web image, an outlier, a shot or a prototype on the map.
Mark = tuple[float, float, str, int, int]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """`roles`, `files` and `closeness` have an entry for each row of the roster.

    Attributes:
        answers: By row, the user's corrections that the verdicts obey.
        closeness: The cosine with the prototype of the given class; NaN outside a sample.
        needs: For each class, how much another trusted photo would help, and why.
        to_label: The rows of the unlabelled photos, those worth labelling first.
        mistakes: Counts test images by (truth, answer).
        tests: The test photos that count. Format 3 kept only their `mistakes`.
        new_kinds: Groups of rows of unlabelled photos that fit no class.
    """

    class_names: tuple[str, ...]
    origin: str
    roles: np.ndarray
    files: list[Verdict]
    answers: dict[int, int]
    closeness: np.ndarray
    marks: list[Mark]
    needs: list[tuple[float, str]]
    to_label: list[int]
    mistakes: collections.Counter[tuple[str, str]]
    metrics: dict[str, Any]
    tests: Sequence[Scored] = ()
    new_kinds: Sequence[list[int]] = ()
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)

    def of(self, role: Role) -> list[Verdict]:
        return [self.files[row] for row in np.flatnonzero(self.roles == role).tolist()]

    def trusted(self) -> dict[int, str]:
        """By row, the class of each trusted photo, and of each field photo that you labelled."""
        photos = np.flatnonzero(self.roles != Role.WEB).tolist()
        return {
            row: name
            for row in photos
            if (name := self.files[row].label or self.files[row].given_label)
        }

    def catalogue(self) -> Catalogue:
        """The files as they were when the run judged them."""
        label_of = {name: label for label, name in enumerate(self.class_names)}
        return Catalogue(
            class_names=self.class_names,
            aliases=self.aliases,
            roles=self.roles,
            paths=[one.path for one in self.files],
            labels=np.array([label_of.get(one.given_label, OUTLIER) for one in self.files], int),
            read_content=lambda row: self.files[row].content,
            read_contents=lambda: [one.content for one in self.files],
        )

    def save(self, run: Path) -> None:
        """All but the metrics, which have their own file."""
        record = {
            key: getattr(self, key)
            for key in (
                "class_names",
                "origin",
                "marks",
                "needs",
                "to_label",
                "tests",
                "new_kinds",
                "aliases",
            )
        }
        record["answers"] = list(self.answers.items())
        record["mistakes"] = list(self.mistakes.items())
        record["files"] = {key: [getattr(x, key) for x in self.files] for key in Verdict._fields}
        text = np.frombuffer(json.dumps(record).encode(), np.uint8)
        np.savez(run / FILE, json=text, roles=self.roles, closeness=self.closeness)

    @classmethod
    def load(cls, run: Path) -> "Findings | None":
        """None if the run is unfinished, imported or of format 1."""
        path, metrics = locate(run, FILE), locate(run, "metrics.json")
        if not (path.exists() and metrics.exists()):
            return None
        try:
            with np.load(path) as arrays:
                record, roles, closeness = (
                    json.loads(arrays["json"].tobytes()),
                    arrays["roles"],
                    arrays["closeness"],
                )
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FoproError(
                f"{path} is damaged. Delete it, and run again with --overwrite."
            ) from error
        files = list(map(Verdict, *(record["files"][key] for key in Verdict._fields)))
        if "answers" not in record:  # Format 3 had them only in its verdicts.
            label_of = {name: label for label, name in enumerate(record["class_names"])}
            corrected = (row for row, one in enumerate(files) if one.reason == CORRECTED)
            record["answers"] = {row: label_of.get(files[row].label, OUTLIER) for row in corrected}
        return cls(
            class_names=tuple(record["class_names"]),
            origin=record["origin"],
            roles=roles,
            files=files,
            answers=dict(record["answers"]),
            closeness=closeness,
            marks=list(map(tuple, record["marks"])),
            needs=list(map(tuple, record["needs"])),
            to_label=record["to_label"],
            mistakes=collections.Counter(
                {tuple(pair): count for pair, count in record["mistakes"]}
            ),
            metrics=read_json(metrics),
            tests=[Scored._make([*x[:-1], tuple(x[-1])]) for x in record.get("tests", ())],
            new_kinds=record.get("new_kinds", ()),
            aliases=record.get("aliases", {}),
        )
