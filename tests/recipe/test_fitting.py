import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.model import editing
from fopro_jax.model.model import Model
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import World, accuracy, answering, fit


def hard(seed=0, classes=8):
    return World(classes, seed, spread=4, gap=1.2)


def test_photos_and_names_each_add_accuracy():
    world = hard()
    rows, exam = world.scrape(shots=8), world.exam()
    web_alone = accuracy(fit(rows.of(Role.WEB)).head, *exam)
    assert accuracy(fit(rows).head, *exam) > web_alone + 0.05
    assert accuracy(fit(rows.of(Role.WEB), world.names()).head, *exam) > web_alone + 0.02


def test_swapped_or_meaningless_names_are_not_used():
    world = World()
    rows, names = world.scrape(shots=2), world.names()
    assert fit(rows, names).head.names.any(axis=1).all()
    assert not fit(rows, np.roll(names, 3, axis=0)).head.names.any()
    assert not fit(rows, 0.2 * world.directions(8)).head.names.any()
    names[2] = 0.2 * (world.directions() - world.means[2])
    assert np.flatnonzero(~fit(rows, names).head.names.any(axis=1)).tolist() == [2]


def test_any_source_may_be_missing_for_any_class():
    """Class 0 has only a folder, 1 only photos and 2 only a name."""
    world = World(gap=0.3)
    labels = np.repeat([0, 3, 4, 5, 6, 7], 40)
    rows = world.rows(world.web(labels), labels, np.repeat([1, 3, 4, 5, 6, 7], 3))
    names = world.names() * (np.arange(8) > 1)[:, None]
    features, truth = world.exam()
    is_right = fit(rows, names).head.answer(features)[0].argmax(axis=1) == truth
    assert is_right.reshape(8, -1).mean(axis=1).min() > 0.9


def test_the_estimate_and_the_confidences_match_the_test():
    gaps, errors, covered = [], [], []
    for world in map(hard, range(6)):
        fitted, (features, truth) = fit(world.scrape(shots=8)), world.exam(150)
        chances = softmax(fitted.head.answer(features)[0], axis=1)
        is_right, (low, high) = chances.argmax(axis=1) == truth, fitted.estimate.interval
        gaps.append(fitted.estimate.accuracy - is_right.mean())
        covered.append(low < is_right.mean() < high)
        errors.append(calibration_error(chances.max(axis=1), is_right))
    assert abs(np.mean(gaps)) < 0.04
    assert np.mean(errors) < 0.07
    assert sum(covered) >= 5


def test_a_useless_scrape_is_seen_to_be_useless():
    world = World()
    labels = world.each(30)
    estimate = fit(world.rows(world.web(0 * labels + OUTLIER), labels, 4)).estimate
    assert estimate.without["web"] >= estimate.accuracy > 0.9
    assert estimate.without["photos"] < 0.4


def test_unlabelled_photos_help_and_a_lopsided_pool_does_no_harm():
    world = World(spread=3, gap=2.5)
    labels, (pool, classes), exam = world.each(40), world.exam(30), world.exam()
    web, strangers = world.web(labels), world.around(world.directions(30))
    none, whole, third = (
        accuracy(fit(world.rows(web, labels, pool=one)).head, *exam)
        for one in (None, np.vstack([pool, strangers]), pool[classes < 3])
    )
    assert whole > none + 0.05
    assert third > none - 0.05


def test_a_wrong_photo_is_doubted_until_it_is_vouched_for():
    world = World()
    rows = world.scrape(shots=4)
    rows.features[-1] = world.photos(np.array([0]))[0]
    fitted = fit(rows)
    assert (np.flatnonzero(fitted.doubted).tolist(), fitted.likeliest[-1]) == ([31], 0)
    assert not fit(answering(rows, -1, 7)).doubted.any()


def test_photos_that_all_show_other_classes_are_caught():
    rows = World().scrape(shots=2)
    assert not fit(rows).mismatched
    moved = np.where(rows.roles == Role.TRUSTED, (rows.labels + 1) % 8, rows.labels)
    assert fit(dataclasses.replace(rows, labels=moved)).mismatched == {
        (k + 1) % 8: k for k in range(8)
    }


def test_class_weights_multiply_the_odds():
    world = hard()
    rows, features, weights = world.scrape(shots=2), world.exam(2)[0], np.arange(1.0, 9)
    plain, weighted = (
        softmax(fit(rows, None, one).head.answer(features)[0], axis=1) for one in (None, weights)
    )
    np.testing.assert_allclose(weighted, plain * weights / (plain @ weights)[:, None], atol=1e-4)


@pytest.mark.parametrize("shots", [0, 4])
@pytest.mark.parametrize(("has_name", "photos"), [(True, 0), (True, 1), (False, 1)])
def test_a_stranger_is_unknown_until_it_is_added(shots, has_name, photos, monkeypatch):
    world = World(9)
    names, (features, truth), labels = world.names(), world.exam(), np.repeat(np.arange(8), 40)
    rows = world.rows(world.web(labels), labels, np.repeat(np.arange(8), shots))
    head, statistics, *_ = fit(dataclasses.replace(rows, classes=8), names[:8])
    is_unknown, is_new = head.answer(features)[1] > 0, truth == 8
    assert is_unknown[is_new].mean() > 0.8
    assert is_unknown[~is_new].mean() < 0.08

    monkeypatch.setattr(editing, "_name_vector", lambda *_: has_name * names[8])
    model = Model(class_names=tuple("abcdefgh"), encoders=(), head=head, statistics=statistics)
    head = editing.add_class(model, "i", world.photos(np.full(photos, 8)), True).head
    assert accuracy(head, features[is_new], 8) > 0.85
    assert accuracy(head, features[~is_new], truth[~is_new]) > 0.98
