"""report.html: one page that holds its own pictures, styles and scripts."""

import base64
import collections
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import jinja2
import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.review import gallery
from fopro_jax.review.findings import ClassSummary, Findings, summarise_classes
from fopro_jax.review.tsne import tsne
from fopro_jax.review.verdicts import CORRECTED

_MAP_POINTS, _MAP_CLASSES, _MAP_SHOTS, _CURVE_POINTS = 1000, 40, 4, 300


def render_report(findings: Findings, thumbnails: Callable[[ImageSet], Iterable[bytes]]) -> str:
    """The page. `thumbnails` gives `gallery.thumbnail` of each image of a set."""
    web, verdicts, history = findings.web, findings.verdicts, findings.metrics["history"]
    summaries = summarise_classes(findings)
    shelves, groups = gallery.fill_shelves(findings, summaries), gallery.choose_groups(findings)
    shown = {row for shelf in shelves.values() for rows in shelf for row in rows}
    shown |= {row for _, rows in groups for row in rows}
    corrected = [[row.path, row.label] for row in verdicts if row.reason == CORRECTED]
    identity = (web.origin, web.class_names, len(web), corrected)
    data = {
        "id": hashlib.sha256(ascii(identity).encode()).hexdigest()[:16],
        "classes": [
            {
                "name": summary.name,
                "counts": summary.counts,
                "shots": summary.shots,
                "accuracy": summary.accuracy,
                "troubles": [text for _, text in summary.troubles],
                "shelf": shelves[summary.index]._asdict() if summary.index in shelves else None,
            }
            for summary in summaries
        ],
        "first": next(iter(shelves)),
        "files": _describe_files(findings, sorted(shown), thumbnails),
        "groups": groups,
        "corrected": corrected,
        "map": _draw_map(findings, list(shelves)[:_MAP_CLASSES]),
        "history": history[:: 1 + len(history) // _CURVE_POINTS],
    }
    moves = collections.Counter(
        (row.given_label, row.label) for row in verdicts if row.verdict == "relabel"
    )
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fopro_jax.review", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"count": "{:,}".format, "percent": "{:.1%}".format}
    page = environment.get_template("report.html").render(
        data=data,
        origin=web.origin,
        metrics=findings.metrics,
        troubled=_ranked([one for one in summaries if one.troubles], "trouble"),
        needy=_ranked(summaries, "need"),
        mistakes=findings.mistakes.most_common(10),
        moves=moves.most_common(10),
        unreadable=[row for row in verdicts if row.verdict == "unreadable"],
    )
    return page.encode(errors="replace").decode()  # A file's name need not be UTF-8.


def _ranked(summaries: list[ClassSummary], by: str) -> list[ClassSummary]:
    return sorted(summaries, key=lambda summary: -getattr(summary, by))


def _describe_files(
    findings: Findings, rows: list[int], thumbnails: Callable[[ImageSet], Iterable[bytes]]
) -> dict[int, dict[str, Any]]:
    """What the page knows of each image that it shows, by sorted roster row."""
    web, shots, closeness = findings.web, findings.shots, gallery.closeness_to_prototype(findings)
    web_rows = [row for row in rows if row < len(web)]
    shot_rows = [row - len(web) for row in rows if row >= len(web)]
    doubts = {shot["path"]: shot["likeliest"] for shot in findings.metrics["doubted_shots"]}
    files = [
        findings.verdicts[row]._asdict() | {"closeness": round(closeness.get(row, 0), 2)}
        for row in web_rows
    ] + [
        {
            "trusted": True,
            "path": shots.paths[row],
            "given_label": shots.class_names[shots.labels[row]],
            "likeliest": doubts.get(shots.paths[row], ""),
            "leak": findings.copies.leaks.get(len(web) + row, ""),
        }
        for row in shot_rows
    ]
    pictures = [*thumbnails(web.take(web_rows)), *thumbnails(shots.take(shot_rows))]
    return {
        row: file | {"jpeg": base64.b64encode(picture).decode()}
        for row, file, picture in zip(rows, files, pictures, strict=True)
    }


def _draw_map(findings: Findings, classes: list[int]) -> list[tuple[float, float, str, int, int]]:
    """(x, y, kind, class, row) for the t-SNE of these classes' images, shots and prototypes."""
    rows, labels, points, prototypes, _ = findings.layout
    given = np.concatenate([findings.web.labels, findings.shots.labels])[rows]
    is_shot, owners = rows >= len(findings.web), np.where(labels < 0, given, labels)
    shots = [at for k in classes for at in np.flatnonzero(is_shot & (owners == k))[:_MAP_SHOTS]]
    web = np.flatnonzero(~is_shot & np.isin(owners, classes)).tolist()
    chosen = gallery.spread(web, _MAP_POINTS - len(shots) - len(classes)) + shots
    kinds = np.select([is_shot, labels < 0], ["shot", "outlier"], "web")
    marks = [(str(kinds[at]), int(owners[at]), int(rows[at])) for at in chosen]
    marks += [("prototype", label, -1) for label in classes]
    places = np.asarray(tsne(np.concatenate([points[chosen], prototypes[classes]])), float)
    places = (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)
    return [(x, y, *mark) for (x, y), mark in zip(places.round(4).tolist(), marks, strict=True)]
