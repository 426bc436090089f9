"""An encoder that has trained on the images, beside a frozen one."""

import dataclasses

import numpy as np
import pytest

from fopro_jax.data.roster import Roster
from fopro_jax.recipe.classifier import discounted, first_channels, to_head
from fopro_jax.recipe.concluding import start_training
from fopro_jax.vectors import unit_rows
from tests.recipe.world import World, accuracy, encoded, fit, run

CLASSES = 8


def learnt(world, labels, noise):
    """Features that tell these labels the better, the less the noise."""
    scatter = np.reshape(noise, (-1, 1)) * world.rng.normal(size=(len(labels), 64))
    return unit_rows(np.eye(CLASSES, 64)[labels] + scatter).astype("f")


def task(noise, world=None, shown=None):
    """The last encoder knows by heart what it has trained on, and has this noise on the rest."""
    world = world or World(CLASSES, spread=5)
    labels = world.each(50)
    rows = world.rows(world.web(labels if shown is None else shown), labels, 8)
    has_trained = np.arange(len(rows)) % np.where(np.arange(len(rows)) < len(labels), 9, 2) > 0
    more = learnt(world, rows.labels, np.where(has_trained, 0.05, noise))
    both = dataclasses.replace(
        rows,
        features=np.hstack([rows.features, more]),
        widths=(world.width, 64),
        has_trained=has_trained,
    )
    photos, truth = world.exam()
    return rows, both, np.hstack([photos, learnt(world, truth, noise)]), truth


def test_an_encoder_that_only_knows_its_images_by_heart_neither_flatters_nor_harms():
    rows, both, photos, truth = task(noise=100)
    frozen, fitted = fit(rows), fit(both)
    found = accuracy(fitted.head, photos, truth)
    assert found > accuracy(frozen.head, photos[:, :-64], truth) - 0.05
    assert fitted.estimate.accuracy == pytest.approx(found, abs=0.1)
    assert fitted.estimate.interval[0] < found < fitted.estimate.interval[1]
    assert np.mean(fitted.head.answer(photos)[1] > 0) < 0.15
    unaware = fit(dataclasses.replace(both, has_trained=rows.has_trained))
    assert accuracy(unaware.head, photos, truth) < found - 0.05


def test_an_encoder_that_has_learnt_the_classes_counts():
    rows, both, photos, truth = task(noise=0.1)
    fitted = fit(both)
    assert accuracy(fitted.head, photos, truth) > 0.97 > 0.9 > fit(rows).estimate.accuracy
    assert fitted.estimate.accuracy > 0.9 and not fitted.estimate.without


def test_wrong_labels_that_it_has_learnt_do_not_vouch_for_themselves():
    world = World(CLASSES, spread=2)
    labels = world.each(50)
    shown = np.where(np.arange(len(labels)) % 10 == 1, (labels + 1) % CLASSES, labels)
    _, both, *_ = task(100, world, shown)
    unaware = dataclasses.replace(both, has_trained=0 * both.has_trained > 0)
    ours, theirs = (run(x, world_names(world))[0].scores[shown != labels] for x in (both, unaware))
    assert ours.mean() < theirs.mean() - 0.1


def world_names(world):
    return np.pad(world.names(), ((0, 0), (0, 64)))


def test_with_no_weight_the_last_encoder_changes_no_logit():
    _, both, photos, _ = task(noise=0.1)
    known, width = fit(both).statistics, both.widths[0]
    np.testing.assert_allclose(
        to_head(discounted(known, width, 0)).logits(photos),
        to_head(first_channels(known, width)).logits(photos[:, :width]),
        atol=1e-3,
    )


def test_training_starts_from_beliefs_and_holds_copies_out_together():
    world = World(CLASSES)
    labels, trusted = world.each(30), world.each(4)
    shown, pool = world.spoil(labels), world.each(3)
    rows = world.rows(world.web(shown), labels, trusted, world.photos(pool))
    roster = Roster.create(labels, trusted, CLASSES, len(pool))
    pictures = np.arange(len(roster))
    pictures[1 : len(labels) : 2] -= 1
    shown = shown[pictures[: len(labels)]]
    inputs = encoded(dataclasses.replace(rows, features=rows.features[pictures]), world.names())
    priors, _ = start_training(inputs, roster, pictures)

    likeliest = priors.candidates[np.arange(len(roster)), priors.shares.argmax(axis=1)]
    is_junk = priors.shares.sum(axis=1) < 0.5
    assert np.mean(np.where(is_junk, -1, likeliest) == [*shown, *trusted, *pool]) > 0.9
    assert np.all(priors.candidates[roster.web, 0] == labels)
    assert priors.trains[roster.web].all() and priors.trains[-len(pool) :].mean() > 0.8
    for has_room, weight in (True, 0.3), (False, 1):
        halfway = priors._replace(has_room=np.array(has_room)).tempered(roster, 0.3).shares
        expected = np.where(roster.web, 1 - weight * (1 - priors.shares[:, 0]), priors.shares[:, 0])
        np.testing.assert_allclose(halfway[:, 0], expected, atol=1e-6)
    held_out = priors.is_held_out
    assert np.array_equal(held_out, held_out[pictures]) and held_out[roster.web].sum() == 16
    assert held_out[roster.trusted][::4].all() and not held_out[roster.trusted].all()
