import collections
import json
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness

from fopro_jax.data.roster import Role
from fopro_jax.review import gallery
from fopro_jax.review import layout as layouts
from fopro_jax.review.class_summaries import photo_needs, summarise_classes
from fopro_jax.review.findings import Findings
from fopro_jax.review.layout import Layout, tsne
from fopro_jax.review.report import render_report
from fopro_jax.review.verdicts import OFF_TOPIC, Verdict, count_verdicts


def findings(images, classes):
    """Class 3 is mostly off topic. Class 1 has no shot, and class 2's shot resembles class 0."""
    rng, names = np.random.default_rng(0), tuple(f"class {k}" for k in range(classes))

    shots = np.delete(range(classes), 1)
    labels = np.append(np.arange(images) % classes, shots)
    files = [
        Verdict(f"{row}.jpg", names[label], "outlier", "", 0.1, OFF_TOPIC, names[0])
        if label == 3 and 2 * classes < row < images
        else Verdict(f"{row}.jpg", names[label], "keep", names[label], 0.9, "", names[label])
        for row, label in enumerate(labels)
    ]
    roles = np.repeat([Role.WEB, Role.TRUSTED], [images, len(shots)])
    drawn = np.where((np.arange(len(roles)) < 24 * classes) | (roles == Role.TRUSTED), roles, -1)
    with mock.patch.dict(layouts._SAMPLES, {Role.WEB: (24 * classes, 8)}):
        layout = Layout.of_sample(rng.normal(size=(len(roles), 8)), drawn, labels, classes)
    logits = np.eye(classes)[shots]
    logits[1, 0] = 2
    checked = SimpleNamespace(photos=SimpleNamespace(labels=shots), logits=logits, is_scored=True)
    metrics = {"classes": classes, "web_images": images, "shots": len(shots), "method": "vanilla"}
    metrics |= {"verdicts": count_verdicts(files[:images]), "doubted_shots": [], "history": []}
    return Findings(
        class_names=names,
        origin="web",
        roles=roles,
        files=files,
        answers={},
        closeness=layout.closeness(labels),
        marks=layout.draw_map(roles, labels),
        needs=photo_needs(names, SimpleNamespace(checked=checked)),
        to_label=[],
        mistakes=collections.Counter(),
        metrics=metrics,
    )


def test_trouble_and_the_need_for_photos_are_ranked():
    summaries = summarise_classes(findings(100, 5))
    assert [summary.index for summary in summaries if summary.troubles] == [3]
    assert "18 of 20 web files show something else" in summaries[3].troubles[0][1]
    first, second, *_ = sorted(summaries, key=lambda summary: -summary.need)
    assert (first.index, second.index) == (1, 2)
    assert second.need_reason.endswith("looks like class 0")


def test_a_hundred_thousand_images_make_a_small_page():
    page = render_report(findings(100_000, 500), lambda images: [bytes(3000)] * len(images), None)
    data = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert len(page) < 12e6
    assert gallery.PICTURES <= len(data["files"]) <= gallery.PICTURES + 100
    assert (len(data["classes"]), data["first"]) == (500, 3)


def test_the_map_keeps_neighbours():
    points = load_digits().data[:200].astype(np.float32)
    assert trustworthiness(points, tsne(points)) > 0.98


@pytest.mark.parametrize("shape", [(2, 1), (3, 8), (50, 8)])
def test_few_and_equal_points_have_a_map(shape):
    assert np.isfinite(tsne(np.zeros(shape, np.float32))).all()
