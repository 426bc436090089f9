"""Adds to a run's findings how its model does on the test photos, now and before."""

import collections
import dataclasses
import datetime
from typing import Any

import numpy as np

from fopro_jax.data.roster import Roster
from fopro_jax.recipe.concluding import Conclusion, trained_as
from fopro_jax.recipe.neighbours import strongest_pulls
from fopro_jax.recipe.rows import Encoded
from fopro_jax.review.findings import Findings
from fopro_jax.review.predictions import Scored, compare_answers, surest_mistakes

_FIGURES = ("test_accuracy", "estimated_accuracy", "classes", "web_images", "shots", "corrections")
_MOST_EXPLAINED, _MOST_STATES = 1000, 20


def with_tests(
    findings: Findings,
    photos: list[Scored],
    conclusion: Conclusion,
    roster: Roster,
    judged: Encoded,
    shipped: Encoded,
) -> Findings:
    """With the test photos, what pulled the mistaken ones, and how a student's teacher does."""
    if not (photos and conclusion.fitted):
        return findings
    label_of = {name: label for label, name in enumerate(findings.class_names)}
    places, photos = surest_mistakes(photos)[:_MOST_EXPLAINED], list(photos)
    pulls = strongest_pulls(
        conclusion.fitted.statistics.web,
        shipped.features,
        trained_as(conclusion.judgement, roster),
        shipped.tests[places],
        np.array([label_of[photos[place].label] for place in places], int),
    )
    for place, rows in zip(places, pulls, strict=True):
        photos[place] = photos[place]._replace(pulls=tuple(rows))
    if (teacher := conclusion.teacher) and len(judged.tests) == len(photos):
        hits = teacher.head.logits(judged.tests).argmax(1) == [
            label_of[x.true_label] for x in photos
        ]
        findings.metrics["teacher"]["test_accuracy"] = float(hits.mean())
    mistakes = collections.Counter((x.true_label, x.label) for x in photos if not x.is_right)
    return dataclasses.replace(findings, tests=photos, mistakes=mistakes)


def since(before: Findings | None, now: Findings) -> dict[str, Any]:
    """The metrics that say how a run has fared: its `states` so far, and the last `comparison`."""
    state = {key: now.metrics[key] for key in _FIGURES if key in now.metrics}
    state["time"] = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    if before is None:
        return {"states": [state]}
    first = {key: before.metrics[key] for key in _FIGURES if key in before.metrics}
    states = [*before.metrics.get("states", [first]), state][-_MOST_STATES:]
    change = compare_answers(before.tests, now.tests, lambda name: now.aliases.get(name, name))
    return {"states": states} | ({"comparison": change} if change else {})
