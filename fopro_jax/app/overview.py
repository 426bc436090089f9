"""How good the model is, and its mistakes, as the page shows them."""

import collections
from typing import Any

from fopro_jax.intervals import wilson
from fopro_jax.review.findings import Findings
from fopro_jax.review.predictions import describe_change, surest_mistakes

_CONFUSIONS, _MISTAKES = 12, 40


def describe_quality(findings: Findings) -> dict[str, Any]:
    metrics, names = findings.metrics, findings.class_names
    label_of = {name: label for label, name in enumerate(names)}
    tested = metrics.get("test_class_accuracy", {})
    photos = collections.Counter(one.true_label for one in findings.tests)
    trusted = collections.Counter(findings.trusted().values())
    doubted = metrics.get("weakest_classes", {})
    change = metrics.get("comparison")
    return {
        "test": _figure(metrics, "test_accuracy", "test_images"),
        "estimate": _figure(metrics, "estimated_accuracy", "estimated_from"),
        "teacher": metrics.get("teacher", {}).get("test_accuracy"),
        "change": describe_change(change) if change else "",
        "states": metrics.get("states", []),
        "classes": sorted(
            (
                {"label": k, "accuracy": tested.get(name), "confidence": doubted.get(name)}
                | {"photos": photos[name], "trusted": trusted[name]}
                for k, name in enumerate(names)
            ),
            key=lambda one: [
                2 if one[key] is None else one[key] for key in ("accuracy", "confidence")
            ],
        ),
        "confusions": [
            [label_of[truth], label_of[answer], count]
            for (truth, answer), count in findings.mistakes.most_common(_CONFUSIONS)
        ],
        "hasMistakes": bool(findings.tests and findings.mistakes),
    }


def describe_mistakes(findings: Findings, truth: int | None, answer: int | None) -> dict[str, Any]:
    """The surest that have these classes, and how many there are in all."""
    label_of = {name: label for label, name in enumerate(findings.class_names)}
    photos = (findings.tests[place] for place in surest_mistakes(findings.tests))
    found = [
        one._asdict() | {"truth": label_of[one.true_label], "answer": label_of[one.label]}
        for one in photos
        if truth in (None, label_of[one.true_label]) and answer in (None, label_of[one.label])
    ]
    return {"mistakes": found[:_MISTAKES], "total": len(found)}


def _figure(metrics: dict[str, Any], key: str, count: str) -> dict[str, Any] | None:
    if key not in metrics:
        return None
    value, photos = metrics[key], metrics[count]
    interval = metrics.get(f"{key}_interval") or wilson(value, photos)  # Format 3 lacks the test's.
    return {"value": value, "interval": interval, "photos": photos}
