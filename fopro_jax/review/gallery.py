"""Chooses the images that the report shows, so that its size does not grow with the data."""

import collections
from typing import NamedTuple

import numpy as np

from fopro_jax.data.roster import Role
from fopro_jax.review.class_summaries import ClassSummary
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import CORRECTED, Verdict

# In all; then the fewest and the most of a class that is shown at all.
PICTURES, _FEWEST, _MOST = 2400, 24, 300
_SHOTS, _GROUPS, _GROUP_MEMBERS = 12, 60, 5


class Shelf(NamedTuple):
    """The roster rows shown for one class."""

    shots: list[int]
    doubtful: list[int]
    kept: list[int]


def is_doubtful(verdict: Verdict) -> bool:
    """A method that corrects no label shows its doubt in the score alone."""
    return verdict.verdict != "keep" or verdict.score < 0.5 or verdict.reason == CORRECTED


def pictures_per_class(classes: int) -> int:
    return min(max(PICTURES // classes, _FEWEST), _MOST)


def fill_shelves(findings: Findings, summaries: list[ClassSummary]) -> dict[int, Shelf]:
    """By class. If not every class fits, those in most trouble, and then with most doubt, do."""
    files, closeness = findings.files, findings.closeness
    room = pictures_per_class(len(summaries))
    ranked = sorted(
        summaries, key=lambda one: (-one.trouble, one.counts["keep"] - one.counts.total())
    )
    rows_of = collections.defaultdict(list)
    for row in np.flatnonzero(findings.roles == Role.WEB).tolist():
        if files[row].verdict != "unreadable":
            rows_of[Role.WEB, files[row].given_label].append(row)
    for row, name in findings.trusted().items():
        rows_of[Role.TRUSTED, name].append(row)
    shelves = {}
    for summary in ranked[: PICTURES // room]:
        web = rows_of[Role.WEB, summary.name]
        doubtful = sorted(
            (row for row in web if is_doubtful(files[row])), key=lambda row: files[row].score
        )
        kept = [row for row in web if not (is_doubtful(files[row]) or np.isnan(closeness[row]))]
        kept.sort(key=lambda row: -closeness[row])
        doubtful = doubtful[: room - min(len(kept), room // 4)]
        shots = rows_of[Role.TRUSTED, summary.name][:_SHOTS]
        shelves[summary.index] = Shelf(shots, doubtful, spread(kept, room - len(doubtful)))
    return shelves


def choose_groups(findings: Findings) -> list[tuple[int, list[int]]]:
    """(size, first rows) of groups of copies: leaks first, then those held out, then the large."""
    files, members = findings.files, collections.defaultdict(list)
    for row, one in enumerate(files):
        if one.duplicate_group:
            members[one.duplicate_group].append(row)

    def urgency(rows: list[int]) -> tuple[bool, bool, int]:
        return bool(files[rows[0]].leak), any(files[row].held_out for row in rows), len(rows)

    chosen = sorted(members.values(), key=urgency, reverse=True)[:_GROUPS]
    return [(len(rows), spread(rows, _GROUP_MEMBERS)) for rows in chosen]


def spread(items: list[int], count: int) -> list[int]:
    """Up to `count` of the items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]
