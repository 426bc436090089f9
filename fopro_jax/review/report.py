"""report.html: one page that holds its own pictures, styles and scripts."""

import base64
import collections
from collections.abc import Callable, Iterable
from typing import Any

import jinja2
import numpy as np

from fopro_jax.data.roster import Role
from fopro_jax.review import gallery
from fopro_jax.review.class_summaries import ClassSummary, summarise_classes
from fopro_jax.review.findings import Findings
from fopro_jax.review.predictions import describe_change, surest_mistakes

_CURVE_POINTS, _MISTAKES = 300, 24


def render_report(
    findings: Findings,
    thumbnails: Callable[[list[int]], Iterable[bytes]],
    test_thumbnails: Callable[[list[str]], Iterable[bytes]],
) -> str:
    """The page. The functions give the thumbnails of sorted rows, and of test photos by path."""
    verdicts, history = findings.of(Role.WEB), findings.metrics["history"]
    summaries = summarise_classes(findings)
    shelves, groups = gallery.fill_shelves(findings, summaries), gallery.choose_groups(findings)
    shown = {row for shelf in shelves.values() for rows in shelf for row in rows}
    shown |= {row for _, rows in groups for row in rows}
    wrong = [findings.tests[place] for place in surest_mistakes(findings.tests)[:_MISTAKES]]
    shown |= {row for one in wrong for row in one.pulls}
    pictures = test_thumbnails([one.path for one in wrong]) if wrong else ()
    data = {
        "mistakes": [
            one._asdict() | {"jpeg": base64.b64encode(picture).decode()}
            for one, picture in zip(wrong, pictures, strict=True)
        ],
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
        "map": findings.marks,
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
    environment.filters["change"] = describe_change
    page = environment.get_template("report.html").render(
        data=data,
        origin=findings.origin,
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
    findings: Findings, rows: list[int], thumbnails: Callable[[list[int]], Iterable[bytes]]
) -> dict[int, dict[str, Any]]:
    """What the page knows of each image that it shows, by roster row."""
    closeness = np.nan_to_num(findings.closeness)
    return {
        row: findings.files[row]._asdict()
        | {
            "source": Role(findings.roles[row]).source,
            "closeness": round(float(closeness[row]), 2),
            "jpeg": base64.b64encode(picture).decode(),
        }
        for row, picture in zip(rows, thumbnails(rows), strict=True)
    }
