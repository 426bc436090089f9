"""The atlas on Gaussian classes, where real photos are web images moved by one common offset."""

import numpy as np
import pytest

from fopro_jax.model import atlas, atlas_fitting
from fopro_jax.vectors import unit_rows

WIDTH, KNOWN = 96, 12


class World:
    def __init__(self, gap=1.0):
        self.rng = np.random.default_rng(0)
        self.means = self.rng.normal(size=(KNOWN + 4, WIDTH))
        self.offset = gap * self.rng.normal(size=WIDTH)

    def draw(self, classes, each, real=True):
        labels = np.repeat(list(classes), each)
        features = self.means[labels] + self.rng.normal(size=(len(labels), WIDTH))
        return unit_rows(features + real * self.offset).astype(np.float32), labels

    def chart(self, shots, classes=KNOWN):
        parts = self.draw(range(classes), 40, real=False), self.draw(range(classes), shots)
        features, labels = map(np.concatenate, zip(*parts, strict=True))
        return atlas_fitting.chart(
            features, labels, np.arange(len(labels)) >= 40 * classes, classes
        )


def answers(chart, features):
    logits = atlas.locate(chart, features) @ chart.prototypes[:KNOWN].T
    return np.argmax(atlas.extend_logits(chart, features, logits), axis=1)


@pytest.mark.parametrize(("shots", "classes"), [(1, KNOWN), (4, KNOWN), (4, 2)])
def test_real_photos_are_known_and_other_classes_are_not(shots, classes):
    world = World()
    chart, _ = world.chart(shots, classes)
    known, novel = world.draw(range(classes), 50)[0], world.draw(range(KNOWN, KNOWN + 4), 50)[0]
    assert np.mean(atlas.strangeness(chart, known) > 0) < 0.1
    assert np.mean(atlas.strangeness(chart, novel) > 0) > 0.9


def test_without_shots_real_photos_are_still_known():
    world = World(gap=1.5)
    chart, _ = world.chart(shots=0)
    assert np.mean(atlas.strangeness(chart, world.draw(range(KNOWN), 20)[0]) > 0) < 0.05


def test_familiarity_is_the_nearer_prototype_plus_half_the_examples_cosine():
    world = World()
    (chart, _), (query,) = world.chart(2), world.draw([3], 1)[0]
    point = (query - chart.centre) @ chart.axes
    point /= np.linalg.norm(point)
    expected = [
        max(point @ chart.prototypes[label], point @ chart.web_prototypes[label]) + query @ row / 2
        for row, label in zip(chart.examples, chart.labels, strict=True)
    ]
    np.testing.assert_allclose(atlas.familiarity(chart, query[None])[0], expected, atol=1e-5)


def test_a_shots_cosines_come_from_an_atlas_that_never_saw_it():
    chart, held_out = World().chart(shots=1)
    seen = atlas.locate(chart, chart.examples[-KNOWN:]) @ chart.prototypes.T
    assert (np.diag(held_out) < np.diag(seen)).all()


@pytest.mark.parametrize("shots", [0, 1, 4])
def test_a_class_from_one_real_photo_does_not_swallow_the_others(shots):
    world = World(gap=1.3)
    chart, _ = world.chart(shots)
    (old, labels), (new, _) = world.draw(range(KNOWN), 40), world.draw([KNOWN], 100)
    larger = atlas.add_class(chart, world.draw([KNOWN], 1)[0])
    assert np.mean(answers(larger, old) == labels) >= np.mean(answers(chart, old) == labels) - 0.02
    assert np.mean(answers(larger, new) == KNOWN) > 0.8


def test_class_vectors_alone_can_take_a_class():
    world = World(gap=0)
    chart = atlas_fitting.chart_without_data(world.means[:KNOWN].astype(np.float32))
    world.means[KNOWN] = world.means[:4].sum(axis=0) / 2
    larger = atlas.add_class(chart, world.draw([KNOWN], 1)[0])
    features, labels = world.draw(range(KNOWN + 1), 20)
    assert (answers(larger, features) == labels).reshape(-1, 20).mean(axis=1).min() >= 0.9
    assert (atlas.strangeness(larger, features) < 0).all()


@pytest.mark.parametrize("trusted", [[False, False], [True, True], [False, True], [True], []])
def test_classes_with_no_images_give_no_nan(trusted):
    features, labels = World().draw([0], len(trusted))
    chart, cosines = atlas_fitting.chart(features, labels.astype(int), np.array(trusted, bool), 3)
    assert not any(np.isnan(array).any() for array in (*chart, cosines))


def test_folding_wide_features_keeps_their_cosines():
    features = np.abs(np.random.default_rng(0).normal(size=(6, 262_144))).astype(np.float32)
    folded, whole = np.asarray(atlas.compress(features)), unit_rows(features)
    assert folded.shape == (6, atlas.MAX_WIDTH)
    np.testing.assert_allclose(folded @ folded.T, whole @ whole.T, atol=0.06)
