"""A verdict on each file. labels.csv holds those of the web files, the most doubtful first."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

import numpy as np

from fopro_jax.copies.holding_out import Copies
from fopro_jax.data.roster import OUTLIER, Judgement, Reason
from fopro_jax.formats.tables import write_csv
from fopro_jax.review.catalogue import Catalogue

VERDICTS = ("keep", "relabel", "outlier", "unreadable")
OFF_TOPIC, CORRECTED = "one of many in its folder that show something else", "your correction"
NOT_JUDGED = "not judged: too little evidence"


class Verdict(NamedTuple):
    """A row of labels.csv. An unlabelled photo has no given label, and a verdict only from you."""

    path: str
    given_label: str
    verdict: str
    label: str
    score: float
    reason: str
    likeliest: str
    duplicate_group: int | None = None
    leak: str = ""
    held_out: str = ""
    content: str = ""


def give_verdicts(
    catalogue: Catalogue,
    judgement: Judgement,
    copies: Copies,
    why_unreadable: Callable[[int], str],
) -> list[Verdict]:
    """One for each row."""
    names, verdicts = (*catalogue.class_names, ""), []  # OUTLIER is the last.
    columns = (np.asarray(column).tolist() for column in (catalogue.labels, *judgement))
    for row, (given, label, score, likeliest, reason, readable) in enumerate(
        zip(*columns, strict=True)
    ):
        if not readable:
            fields = ("unreadable", "", 0.0, why_unreadable(row), "")
        elif given == OUTLIER and reason != Reason.CORRECTED:
            fields = ("", "", round(score, 4), "", names[likeliest])
        else:
            verdict, why = (
                verdict_of(given, label),
                _explain(given, label, names[likeliest], reason),
            )
            fields = (verdict, names[label], round(score, 4), why, names[likeliest])
        about = copies.groups.get(row), copies.leaks.get(row, ""), copies.held_out.get(row, "")
        verdicts.append(
            Verdict(catalogue.paths[row], names[given], *fields, *about, catalogue.contents[row])
        )
    return verdicts


def verdict_of(given: int, label: int) -> str:
    return "outlier" if label == OUTLIER else "keep" if label == given else "relabel"


def count_verdicts(verdicts: list[Verdict]) -> dict[str, int]:
    counts = collections.Counter(row.verdict for row in verdicts)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def emptied_classes(verdicts: list[Verdict]) -> list[str]:
    kept = {row.given_label for row in verdicts if row.verdict == "keep"}
    return sorted({row.given_label for row in verdicts} - kept)


def write_labels(stream: TextIO, verdicts: Sequence[Verdict]) -> None:
    write_csv(stream, Verdict._fields, sorted(verdicts, key=lambda row: (row.score, row.path)))


def _explain(given: int, label: int, likeliest: str, reason: int) -> str:
    if reason == Reason.CORRECTED:
        return CORRECTED
    if label == given:
        return NOT_JUDGED if reason == Reason.NOT_JUDGED else ""
    if label != OUTLIER:
        return f"looks like {likeliest}"
    if reason == Reason.UNSURE:
        return f"may be {likeliest}"
    return OFF_TOPIC if reason == Reason.OFF_TOPIC else "fits no class well"
