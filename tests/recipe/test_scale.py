"""What a large set meets, on small ones: chunks, samples, and a search among only some files."""

import dataclasses

import numpy as np
import pytest

from fopro_jax.recipe import evidence, fitting, kinship, likeness, names, neighbours, streaming
from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.concluding import decide
from fopro_jax.recipe.judging import judge_files
from tests.recipe.world import SETTINGS, World, accuracy, f1, unit


@pytest.fixture
def narrow_band(monkeypatch):
    for name, value in {"_TILE": 64, "_REACH": 2, "_EXACT": 128}.items():
        monkeypatch.setattr(neighbours, name, value)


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
    centre, lengths = rng.normal(size=8), 1 + rng.random(1100)
    points = (features - centre) / lengths[:, None]
    expected = np.einsum("nk,nkc,nd->cd", weights, np.eye(5)[labels], points)
    found = streamed_sums(features, labels, weights, 5, centre, lengths)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("count", [0, 3, 10, 23])
def test_chunks_come_back_in_order(count):
    rows = np.arange(2.0 * count).reshape(count, 2)
    sums, (doubled,) = streaming.by_rows(lambda x: (x.sum(axis=1), [2 * x]), rows, size=5)
    np.testing.assert_array_equal(sums, rows.sum(axis=1))
    np.testing.assert_array_equal(doubled, 2 * rows)


@pytest.mark.parametrize(("folders", "least"), [(100, 0.97), (1, 0.5)])
def test_a_search_among_a_few_finds_the_true_neighbours(narrow_band, folders, least):
    """Each file meets an eighth of the others. A fifth are in the wrong folder, or all in one."""
    world = World(classes=100, spread=0.7)
    labels = world.rng.permutation(world.each(25))
    features = world.web(world.spoil(labels, junk=0))
    rows = dataclasses.replace(world.rows(features, labels % folders), classes=folders)
    space = likeness.fit_space(rows)
    points = unit((features - space.centre) @ space.projection)
    np.testing.assert_allclose(
        space.lengths, np.linalg.norm((features - space.centre) @ space.projection, axis=1), 1e-4
    )
    nearest = np.argsort(-points @ points.T, axis=1)[:, 1:11]
    assert np.mean((space.neighbours.rows[:, None] == nearest[..., None]).any(axis=2)) > least


def test_samples_and_chunks_do_as_well_as_the_whole(request, monkeypatch):
    world = World(classes=20, spread=2.0)
    labels, vectors, exam = world.each(70), world.names(), world.exam()
    shown = world.spoil(labels)
    rows = world.rows(world.web(shown), labels, shots=2, pool=world.photos(world.each(30)))

    def outcome(rows):
        beliefs = judge_files(rows, vectors)
        head = fitting.fit_classifier(rows, beliefs, SETTINGS, vectors).head
        return f1(decide(beliefs).labels != labels, shown != labels), accuracy(head, *exam)

    whole, watched = outcome(rows), Watched(rows.features.astype(np.float16))
    request.getfixturevalue("narrow_band")
    for module, limits in {
        likeness: ["SAMPLE"],
        fitting: ["SAMPLE", "_PROBES", "_MOST_UNLABELLED"],
        kinship: ["_OTHERS", "_ALL_ASKED"],
        evidence: ["_SPREAD_SAMPLE"],
        names: ["_SAMPLE"],
    }.items():
        for limit in limits:
            monkeypatch.setattr(module, limit, 512 if limit != "_OTHERS" else 256)
    assert outcome(dataclasses.replace(rows, features=watched)) == pytest.approx(whole, abs=0.02)
    assert min(whole) > 0.85 and watched.most <= 512
