"""labels.csv: a verdict on each web file, the most doubtful first."""

import collections
from collections.abc import Sequence
from typing import NamedTuple, TextIO

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.roster import OUTLIER
from fopro_jax.formats.tables import write_csv
from fopro_jax.review.copies import Copies
from fopro_jax.webly.method import Judgement

VERDICTS = ("keep", "relabel", "outlier", "unreadable")
OFF_TOPIC, CORRECTED = "in a cluster unlike the trusted photos", "your correction"


class Verdict(NamedTuple):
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


def give_verdicts(web: ImageSet, judgement: Judgement) -> list[Verdict]:
    """One for each web image, in the set's order."""
    names, verdicts = web.class_names, []
    columns = (np.asarray(column[: len(web)]).tolist() for column in (web.labels, *judgement))
    for row, (given, label, score, likeliest, off_topic, readable) in enumerate(
        zip(*columns, strict=True)
    ):
        if not readable:
            fields = ("unreadable", "", 0.0, _why_unreadable(web, row), "")
        else:
            if label == given:
                verdict, reason = "keep", ""
            elif label != OUTLIER:
                verdict, reason = "relabel", f"looks like {names[label]}"
            elif off_topic:
                verdict, reason = "outlier", OFF_TOPIC
            else:
                verdict, reason = "outlier", "fits no class well"
            name = "" if label == OUTLIER else names[label]
            fields = (verdict, name, round(score, 4), reason, names[likeliest])
        verdicts.append(Verdict(web.paths[row], names[given], *fields))
    return verdicts


def amend(
    verdicts: list[Verdict], class_names: Sequence[str], corrected: dict[int, int], copies: Copies
) -> list[Verdict]:
    """Puts the user's verdicts in place of the method's, and fills the columns about copies."""
    amended = list(verdicts)
    for row, label in corrected.items():
        if amended[row].verdict != "unreadable":
            name = "" if label == OUTLIER else class_names[label]
            is_right = name == amended[row].given_label
            verdict = "keep" if is_right else "relabel" if name else "outlier"
            amended[row] = amended[row]._replace(
                verdict=verdict, label=name, score=float(is_right), reason=CORRECTED
            )
    for row, group in copies.groups.items():
        if row < len(amended):
            amended[row] = amended[row]._replace(
                duplicate_group=group,
                leak=copies.leaks.get(row, ""),
                held_out=copies.held_out.get(row, ""),
            )
    return amended


def count_verdicts(verdicts: list[Verdict]) -> dict[str, int]:
    counts = collections.Counter(row.verdict for row in verdicts)
    return {verdict: counts[verdict] for verdict in VERDICTS}


def emptied_classes(verdicts: list[Verdict]) -> list[str]:
    kept = {row.given_label for row in verdicts if row.verdict == "keep"}
    return sorted({row.given_label for row in verdicts} - kept)


def write_labels(stream: TextIO, verdicts: list[Verdict]) -> None:
    write_csv(stream, Verdict._fields, sorted(verdicts, key=lambda row: (row.score, row.path)))


def doubted_shots(shots: ImageSet, judgement: Judgement) -> list[dict[str, object]]:
    """The trusted photos that the method takes for something else. They are the last rows."""
    first = len(judgement.labels) - len(shots)
    return [
        {
            "path": shots.paths[row - first],
            "given_label": shots.class_names[shots.labels[row - first]],
            "likeliest": shots.class_names[judgement.likeliest[row]],
            "score": round(float(judgement.scores[row]), 4),
        }
        for row in (first + np.flatnonzero(judgement.labels[first:] != shots.labels)).tolist()
    ]


def _why_unreadable(images: ImageSet, row: int) -> str:
    try:
        decode_image(images.read(row), min_side=1)
    except UnreadableImage as reason:
        return str(reason)
    return "could not be read during the run"
