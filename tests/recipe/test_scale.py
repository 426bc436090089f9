"""What a large set meets, on small ones: chunks, samples, and only some classes as candidates."""

import dataclasses

import numpy as np
import pytest

from fopro_jax.data.roster import Roster
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.recipe import evidence, label_noise, learning, names, regression, streaming
from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.concluding import conclude
from tests.recipe.world import World, accuracy, encoded, f1, run, unit, verdicts


class Watched:
    """Features that tell how many rows were read at once."""

    def __init__(self, array):
        self.array, self.shape, self.most = array, array.shape, 0

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        self.most = max(self.most, len(found := self.array[rows]))
        return found


def test_streamed_sums_are_the_plain_ones():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(1100, 8)).astype(np.float16), rng.integers(0, 5, (1100, 3))
    weights = rng.random((1100, 3)) * (rng.random((1100, 3)) < 0.7)
    centre = rng.normal(size=8)
    expected = np.einsum("nk,nkc,nd->cd", weights, np.eye(5)[labels], features - centre)
    found = streamed_sums(features, labels, weights, 5, centre)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("count", [0, 3, 10, 23])
def test_chunks_come_back_in_order(count):
    rows = np.arange(2.0 * count).reshape(count, 2)
    sums, (doubled,) = streaming.by_rows(lambda x: (x.sum(axis=1), [2 * x]), rows, size=5)
    np.testing.assert_array_equal(sums, rows.sum(axis=1))
    np.testing.assert_array_equal(doubled, 2 * rows)


@pytest.mark.parametrize("count", [5, 70])
def test_products_are_the_plain_ones(count):
    rng = np.random.default_rng(0)
    features, vectors = rng.normal(size=(600, 8)).astype(np.float16), rng.normal(size=(count, 8))
    chosen, centre = rng.integers(0, count, (600, 3)), rng.normal(size=8)
    expected = np.take_along_axis((features - centre) @ vectors.T, chosen, axis=1)
    np.testing.assert_allclose(
        streaming.products(features, vectors, chosen, centre), expected, 0, 1e-4
    )


def test_features_on_disk_give_what_those_in_memory_do(monkeypatch):
    world = World(spread=2)
    rows = world.scrape(shots=2, pool=world.exam(5)[0])
    roster, pictures = Roster.create(world.each(40), world.each(2), 8, 40), np.arange(len(rows))
    inputs = encoded(rows, world.names())._replace(features=rows.features.astype(np.float16))
    whole = conclude(inputs, roster, pictures)
    monkeypatch.setattr("fopro_jax.recipe.rows._HELD_IN_MEMORY", 0)
    monkeypatch.setattr(streaming, "_CPU_ROWS", 64)
    on_disk = DiskRows.collect([inputs.features], world.width, np.float16)
    streamed = conclude(inputs._replace(features=on_disk), roster, pictures)
    np.testing.assert_allclose(streamed.judgement.scores, whole.judgement.scores, atol=1e-3)
    np.testing.assert_allclose(streamed.fitted.head.logits[0], whole.fitted.head.logits[0], 0, 0.01)


def test_samples_and_a_few_candidates_do_as_well_as_the_whole(monkeypatch):
    world = World(classes=40, spread=2.0)
    labels, vectors, exam = world.each(40), world.names(), world.exam(20)
    shown = world.spoil(labels)
    rows = world.rows(world.web(shown), labels, shots=2, pool=world.photos(world.each(20)))

    def outcome(rows):
        found, fitted = run(rows, vectors)
        return f1(found.labels != labels, shown != labels), accuracy(fitted.head, *exam)

    whole, watched = outcome(rows), Watched(rows.features.astype(np.float16))
    for module, limit in [
        (regression, "_SAMPLE"),
        (evidence, "_SAMPLE"),
        (evidence, "_ENTRIES"),
        (names, "_SAMPLE"),
        (learning, "_MOST_UNLABELLED"),
    ]:
        monkeypatch.setattr(module, limit, 512)
    monkeypatch.setattr(label_noise, "_MOST_SCORES", 4096)
    assert outcome(dataclasses.replace(rows, features=watched)) == pytest.approx(whole, abs=0.02)
    assert min(whole) > 0.85 and watched.most <= 512


def test_slips_to_look_alikes_are_found_among_a_few_candidates(monkeypatch):
    world = World(classes=150, width=384)
    world.means = unit(world.directions(30)[np.arange(150) // 5] + 0.5 * world.means)
    labels = world.each(20)
    akin = labels - labels % 5 + (labels + world.rng.integers(1, 5, 3000)) % 5
    shown = np.where(world.rng.random(3000) < 0.15, akin, labels)
    monkeypatch.setattr(evidence, "_ENTRIES", 0)
    assert (
        f1(verdicts(world.rows(world.web(shown), labels)).labels != labels, shown != labels) > 0.9
    )
