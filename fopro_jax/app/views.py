"""The verdicts as columns, and the rows that a view of them shows."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fopro_jax.copies.holding_out import ACROSS_CLASSES
from fopro_jax.data.roster import NO_ANSWER, OUTLIER, Role
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.verdicts import CORRECTED, NOT_JUDGED, OFF_TOPIC, VERDICTS, Verdict

# What the page calls each kind of reason, and how the reason begins.
REASONS = {
    "Bad query": OFF_TOPIC,
    "Fits no class": "fits no class",
    "Looks like another class": "looks like",
    "May be another class": "may be",
    "Not judged": NOT_JUDGED,
    "Your correction": CORRECTED,
}
_GROUPS_SHOWN, _BAD_SHARE = 50, 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class View:
    """Filters that must all hold. One that is empty or None holds for every file.

    Attributes:
        label: The given class; for an unlabelled photo, the likeliest.
        group: A group of copies, or 0 for all of them.
        path: Text that the path contains.
        sort: `doubt`, `sure` or `path`.
    """

    source: str = ""
    label: int | None = None
    verdict: str = ""
    reason: str = ""
    decided: bool | None = None
    group: int | None = None
    path: str = ""
    sort: str = "doubt"


class Table:
    """An array for each column, by roster row. Classes are indices, or OUTLIER for none."""

    def __init__(self, catalogue: Catalogue, files: Sequence[Verdict]) -> None:
        label_of = {name: label for label, name in enumerate(catalogue.class_names)}
        self.files, self.roles, self.given = files, catalogue.roles, catalogue.labels
        self.classes = len(label_of)
        self.labels = np.array([label_of.get(one.label, OUTLIER) for one in files], int)
        self.likeliest = np.array([label_of.get(one.likeliest, OUTLIER) for one in files], int)
        self.scores = np.array([one.score for one in files])
        self.groups = np.array([one.duplicate_group or 0 for one in files])
        self.readable = np.array([one.verdict != "unreadable" for one in files], bool)
        self.is_ambiguous = np.array([one.held_out == ACROSS_CLASSES for one in files], bool)
        kinds = {text: _kind_of(text) for text in {one.reason for one in files}}
        self.reasons = np.array([kinds[one.reason] for one in files], object)
        # What keeping a file means, and what the method would do with it.
        self.own = np.where(self.given == OUTLIER, self.likeliest, self.given)
        self.proposed = np.where(self.given == OUTLIER, self.likeliest, self.labels)
        self.bad_queries = self._mark_bad_queries()

    def _mark_bad_queries(self) -> list[tuple[int, int, int]]:
        """(class, files, the class that they show or OUTLIER), the most files first."""
        web = (self.roles == Role.WEB) & self.readable
        sizes = np.bincount(self.given[web], minlength=self.classes)
        is_moved = web & (self.labels != self.given) & (self.likeliest != self.given)
        is_moved &= np.isin(self.reasons, ["Looks like another class", "May be another class"])
        pairs = zip(self.given[is_moved].tolist(), self.likeliest[is_moved].tolist(), strict=True)
        shown = {
            a: b for (a, b), count in collections.Counter(pairs).items() if count > sizes[a] / 2
        }
        for label, other in shown.items():
            self.reasons[is_moved & (self.given == label) & (self.likeliest == other)] = "Bad query"
        counts = collections.Counter(self.given[web & (self.reasons == "Bad query")].tolist())
        return [
            (label, count, shown.get(label, OUTLIER))
            for label, count in counts.most_common(_GROUPS_SHOWN)
            if count >= max(sizes[label] * _BAD_SHARE, 2)
        ]

    def verdicts(self, answers: np.ndarray) -> np.ndarray:
        """Indices into VERDICTS, where the user's answers stand for the method's."""
        labels = np.where(answers == NO_ANSWER, self.proposed, answers)
        return np.select([~self.readable, labels == OUTLIER, labels != self.own], [3, 2, 1], 0)

    def select(self, view: View, answers: np.ndarray) -> np.ndarray:
        """The rows of a view in its order. `answers` has a class, OUTLIER or NO_ANSWER for each."""
        shown = np.ones(len(self.files), bool)
        is_labelled = self._are_labelled(answers)
        if view.source:
            is_of = np.isin(self.roles, [role for role in Role if role.source == view.source])
            shown &= is_of | (is_labelled & (view.source == Role.TRUSTED.source))
        if view.label is not None:
            shown &= np.where(is_labelled, answers, self.own) == view.label
        if view.verdict:
            shown &= (np.array(VERDICTS) == view.verdict)[self.verdicts(answers)]
        if view.reason:
            shown &= self.reasons == view.reason
        if view.decided is not None:
            shown &= (answers != NO_ANSWER) == view.decided
        if view.group is not None:
            shown &= self.groups == view.group if view.group else self.groups > 0
        if text := view.path.casefold():
            shown &= np.array([text in one.path.casefold() for one in self.files], bool)
        rows = np.flatnonzero(shown)
        if view.sort == "path":
            return np.array(sorted(rows.tolist(), key=lambda row: self.files[row].path), int)
        doubts = np.where(self.readable, self.scores * (-1 if view.sort == "sure" else 1), np.inf)
        together = self.groups * (view.group is not None)
        return rows[np.lexsort([doubts[rows], together[rows]])]

    def summarise(self, answers: np.ndarray) -> dict[str, Any]:
        """The counts of the page's side bar."""
        web = self.roles == Role.WEB
        counts = np.zeros((self.classes, len(VERDICTS)), int)
        np.add.at(counts, (self.given[web], self.verdicts(answers)[web]), 1)
        sources = {role.source: int(np.sum(self.roles == role)) for role in Role}
        sources[Role.TRUSTED.source] += int(self._are_labelled(answers).sum())
        sizes = collections.Counter(self.groups[self.groups > 0].tolist())
        return {
            "counts": counts.tolist(),
            "sources": sources,
            "badQueries": self.bad_queries,
            "copies": sizes.total(),
            "unreadable": np.flatnonzero(~self.readable).tolist(),
        }

    def _are_labelled(self, answers: np.ndarray) -> np.ndarray:
        """The field photos that have become trusted ones."""
        return (self.roles == Role.UNLABELLED) & (answers >= 0)

    def describe(self, row: int) -> dict[str, Any]:
        one = self.files[row]
        return {
            "row": row,
            "source": Role(self.roles[row]).source,
            "own": int(self.own[row]),
            "proposed": int(self.proposed[row]),
            "likeliest": int(self.likeliest[row]),
            "group": one.duplicate_group,
            "heldOut": one.held_out,
        } | {key: getattr(one, key) for key in ("path", "verdict", "score", "reason", "leak")}


def _kind_of(reason: str) -> str:
    return next((kind for kind, start in REASONS.items() if reason.startswith(start)), "")
