"""Turns what a method concluded into a run's findings, and writes those out."""

import collections
import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.copies.holding_out import Copies
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.roster import NO_ANSWER, Role
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.sweep import derive
from fopro_jax.formats.files import replacing
from fopro_jax.formats.tables import read_table, write_csv
from fopro_jax.jobs.copy_search import Search
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.scoring import since
from fopro_jax.model.evaluation import Evaluation
from fopro_jax.recipe.concluding import Conclusion
from fopro_jax.recipe.rows import Encoded
from fopro_jax.review import predictions
from fopro_jax.review.class_summaries import photo_needs
from fopro_jax.review.findings import Findings
from fopro_jax.review.layout import Layout
from fopro_jax.review.report import render_report
from fopro_jax.review.thumbnails import THUMBNAILS
from fopro_jax.review.verdicts import (
    NOT_JUDGED,
    Verdict,
    count_verdicts,
    emptied_classes,
    give_verdicts,
    write_labels,
)

logger = logging.getLogger(__name__)

_CHANGE_COLUMNS = ("path", "given_label", "old_verdict", "old_label", "verdict", "label")


def gather_findings(
    sets: Sets,
    search: Search,
    encoded: Encoded,
    conclusion: Conclusion,
    evaluations: dict[str, Evaluation],
) -> Findings:
    (judgement, fitted, to_label, *_), catalogue, copies = conclusion, sets.catalogue, search.copies
    names, said = sets.class_names, search.roster.answers
    # A photo that the encoder has learnt lies in its class, however far the web is from it.
    is_learnt = encoded.has_trained & (catalogue.roles == Role.TRUSTED)
    roles = np.where(encoded.readable & ~is_learnt, catalogue.roles, -1)
    layout = Layout.of_sample(encoded.features, roles, judgement.labels, len(names))
    answers = {row: int(said[row]) for row in np.flatnonzero(said != NO_ANSWER).tolist()}
    why_unreadable = functools.partial(_why_unreadable, sets)
    findings = Findings(
        class_names=names,
        origin=sets.web.origin,
        roles=catalogue.roles,
        files=give_verdicts(catalogue, judgement, copies or Copies(), why_unreadable),
        answers=answers,
        closeness=layout.closeness(catalogue.labels),
        marks=layout.draw_map(catalogue.roles, catalogue.labels),
        needs=photo_needs(names, fitted),
        to_label=to_label,
        new_kinds=conclusion.new_kinds,
        aliases=sets.aliases,
        mistakes=collections.Counter(),
        metrics={
            f"{name}_{key}": value
            for name, evaluation in evaluations.items()
            for key, value in evaluation.summary().items()
        },
    )
    web, shots = findings.of(Role.WEB), findings.of(Role.TRUSTED)
    if emptied := emptied_classes(web):
        logger.warning("No web file of %s was kept. Look at those folders.", first_few(emptied))
    findings.metrics.update(
        describe_fit(conclusion, encoded, names),
        classes=len(names),
        web_images=len(web),
        shots=len(findings.trusted()),
        unlabelled=len(sets.unlabelled),
        verdicts=count_verdicts(web),
        not_judged=sum(one.reason == NOT_JUDGED for one in web),
        doubted_shots=[
            {key: getattr(one, key) for key in ("path", "given_label", "likeliest", "score")}
            for row, one in enumerate(findings.files)
            if findings.roles[row] == Role.TRUSTED and one.verdict != "keep" and row not in answers
        ],
        corrections=len(answers),
    )
    if copies:
        findings.metrics["copies"] = {
            "groups": max(copies.groups.values(), default=0),
            "held_out": len(copies.held_out),
            "leaked_web_images": sum(bool(one.leak) for one in web),
            "leaked_shots": [{"path": one.path, "leak": one.leak} for one in shots if one.leak],
        }
    return findings


def describe_fit(conclusion: Conclusion, encoded: Encoded, names: Sequence[str]) -> dict[str, Any]:
    """The metrics that come from the head."""
    fitted, metrics = conclusion.fitted, dict[str, Any]()
    if fitted and (estimate := fitted.estimate):
        metrics = {
            "estimated_accuracy": round(estimate.accuracy, 4),
            "estimated_accuracy_interval": [round(end, 4) for end in estimate.interval],
            "estimated_from": estimate.photos,
            "estimated_accuracy_without": {key: round(x, 4) for key, x in estimate.without.items()},
            "weakest_classes": {names[k]: round(x, 4) for k, x in estimate.weakest().items()},
        }
    if conclusion.new_kinds:
        metrics["new_kinds"] = list(map(len, conclusion.new_kinds))
    if teacher := conclusion.teacher:
        estimate = teacher.estimate
        metrics["teacher"] = {"estimated_accuracy": round(estimate.accuracy, 4)} if estimate else {}
    if (judge := teacher or fitted) and encoded.names.any():
        unused = np.flatnonzero(~judge.statistics.names.any(axis=1))
        metrics["unused_names"] = [names[label] for label in unused.tolist()]
    return metrics


def write_results(folder: Path, findings: Findings, sets: Sets, run: Path) -> None:
    """Writes into `folder`, which is `run` or is going to replace it."""

    def thumbnails(rows: list[int]) -> Iterator[bytes]:
        for images in sets.take(rows):
            yield from derive(images, THUMBNAILS, "Making thumbnails")

    def test_thumbnails(paths: list[str]) -> Iterator[bytes]:
        row_of = {path: row for row, path in enumerate(sets.tests["test"].paths)}
        return derive(sets.tests["test"].take([row_of[x] for x in paths]), THUMBNAILS, "")

    web, before = findings.of(Role.WEB), None
    with contextlib.suppress(FoproError):  # --overwrite is how a damaged run is mended.
        before = Findings.load(run) if folder != run else None
    findings.metrics.update(since(before, findings))
    if findings.tests:
        with replacing(folder / predictions.FILE) as stream:
            predictions.write_predictions(stream, findings.tests)
    if folder != run and (run / "labels.csv").exists():
        changes, new_files = compare(run / "labels.csv", web, findings.aliases)
        findings.metrics["changes"] = {"verdicts": len(changes), "new_files": new_files}
        with replacing(folder / "changes.csv") as stream:
            write_csv(stream, _CHANGE_COLUMNS, changes)
    with replacing(folder / "labels.csv") as stream:
        write_labels(stream, web)
    if findings.to_label:
        with replacing(folder / "to_label.csv") as stream:
            photos = (findings.files[row] for row in findings.to_label)
            write_csv(
                stream,
                ("path", "label", "likeliest", "probability", "source", "content"),
                (
                    (one.path, "", one.likeliest, one.score, Role.UNLABELLED.source, one.content)
                    for one in photos
                ),
            )
    findings.save(folder)
    with replacing(folder / "report.html") as stream:
        stream.write(render_report(findings, thumbnails, test_thumbnails))


def compare(
    labels: Path, web: list[Verdict], aliases: dict[str, str]
) -> tuple[list[tuple[str, ...]], int]:
    """The files whose verdict differs from that in an earlier labels.csv, and how many are new."""
    table = read_table(
        labels, ("path", "verdict", "label"), optional=("content",), verbatim=("path", "label")
    )
    before: dict[tuple[str, str], tuple[str, str]] = {}
    for _, cells in table:
        said = before[cells["path"], cells["content"]] = cells["verdict"], cells["label"]
        before["", cells["content"]] = said
    before.pop(("", ""), None)
    changes: list[tuple[str, ...]] = []
    new_files = 0
    for one in web:
        keys = (one.path, one.content), (one.path, ""), ("", one.content)
        old = next((before[key] for key in keys if key in before), None)
        new_files += old is None
        if old and aliases.get(old[1], old[1]) == one.label != "" and aliases:
            continue  # Only its class has changed.
        if old and old != (one.verdict, one.label):
            changes.append((one.path, one.given_label, *old, one.verdict, one.label))
    return changes, new_files


def _why_unreadable(sets: Sets, row: int) -> str:
    images, index = sets.locate(row)
    try:
        decode_image(images.read(index), min_side=1)
    except UnreadableImage as reason:
        return str(reason)
    return "could not be read during the run"
