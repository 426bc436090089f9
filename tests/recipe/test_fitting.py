import dataclasses

import numpy as np
import pytest
from scipy.special import softmax

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.recipe.classifier import to_head, with_class
from fopro_jax.recipe.rows import Encoded, Photos
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import World, accuracy, answering, fit, unit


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
    assert fit(rows, names).statistics.names.any(axis=1).all()
    assert not fit(rows, np.roll(names, 3, axis=0)).statistics.names.any()
    assert not fit(rows, 0.2 * world.directions(8)).statistics.names.any()
    names[2] = 0.2 * (world.directions() - world.means[2])
    assert np.flatnonzero(~fit(rows, names).statistics.names.any(axis=1)).tolist() == [2]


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
    assert np.flatnonzero(fitted.checked.right < 0.5).tolist() == [31]
    assert fitted.checked.logits[-1].argmax() == 0
    assert len(fitted.statistics.photos.labels) == 31
    assert fitted.estimate.accuracy > 0.97
    assert (fit(answering(rows, -1, 7)).checked.right > 0.5).all()


def test_near_copies_do_not_flatter_the_estimate():
    world = World(spread=5, gap=1.2)
    rows = world.scrape(shots=3)
    copied = rows.take(np.r_[:320, np.repeat(np.arange(320, 344), 5)])
    features = copied.features[:]
    features[320:] = unit(features[320:] + 0.2 * world.directions(120))
    plain, found = fit(rows).estimate, fit(dataclasses.replace(copied, features=features)).estimate
    assert found.photos == plain.photos == 24
    assert plain.interval[0] < found.accuracy < plain.accuracy + 0.03
    assert np.ptp(found.interval) > 0.9 * np.ptp(plain.interval)
    assert plain.accuracy < 0.93


def test_photos_that_were_chosen_for_being_hard_train_but_are_not_scored():
    world = World()
    rows = world.scrape(shots=np.r_[world.each(3), world.each(2)])
    is_hard = np.arange(len(rows)) >= len(rows) - 16
    labels = rows.labels[is_hard]
    rows.features[is_hard] = world.around(0.4 * world.real_means[labels] + world.means[labels - 1])
    rows = answering(rows, is_hard, labels)
    drawn, chosen = fit(rows), fit(dataclasses.replace(rows, were_unlabelled=is_hard))
    assert (drawn.estimate.photos, chosen.estimate.photos) == (40, 24)
    assert chosen.estimate.accuracy > 0.95 > 0.8 > drawn.estimate.accuracy
    assert len(chosen.statistics.photos.labels) == 40
    assert fit(dataclasses.replace(rows, were_unlabelled=rows.counts)).estimate is None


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
def test_a_stranger_is_unknown_until_it_is_added(shots, has_name, photos):
    world = World(9, gap=0.5 if shots else 0.2)  # Only photos can show how far off they lie.
    names, (features, truth), labels = world.names(), world.exam(), np.repeat(np.arange(8), 40)
    rows = world.rows(world.web(labels), labels, np.repeat(np.arange(8), shots))
    head, statistics, *_ = fit(dataclasses.replace(rows, classes=8), names[:8])
    is_unknown, is_new = head.answer(features)[1] > 0, truth == 8
    assert is_unknown[is_new].mean() > 0.8
    assert is_unknown[~is_new].mean() < 0.08

    larger = with_class(statistics, has_name * Encoded._field_defaults["text_logits"][0] * names[8])
    new = Photos.trusted(world.photos(np.full(photos, 8)), [8] * photos)
    head = to_head(larger._replace(photos=larger.photos.join(new)))
    assert accuracy(head, features[is_new], 8) > 0.85
    assert accuracy(head, features[~is_new], truth[~is_new]) > 0.98


class TestUnknown:
    """The strangers look half like class 0, so that only what teaches can reject them."""

    def setup_method(self):
        self.world = world = World()
        self.labels, self.theme = world.each(40), world.directions()
        self.web, self.known = world.web(self.labels), world.exam()[0]
        self.strangers = self.like_the_theme(100)

    @pytest.fixture(autouse=True)
    def without_closeness(self, monkeypatch):
        monkeypatch.setattr("fopro_jax.recipe.classifier.CLOSENESS_WEIGHT", 0)

    def like_the_theme(self, count):
        return self.world.around(np.tile(1.3 * self.world.means[0] + self.theme, (count, 1)))

    def check(self, before, after):
        assert np.mean(before.head.answer(self.strangers)[1] > 0) < 0.4
        assert np.mean(after.head.answer(self.strangers)[1] > 0) > 0.9
        assert np.mean(after.head.answer(self.known)[1] > 0) < 0.1

    def test_dropped_files_teach_it(self):
        web = np.vstack([self.like_the_theme(15), self.web[15:]])
        clean, spoilt = (self.world.rows(one, self.labels, 4) for one in (self.web, web))
        self.check(fit(clean), fit(answering(spoilt, slice(15), OUTLIER)))

    def test_junk_that_the_run_finds_teaches_it(self):
        web = self.web.copy()
        web[::5] = self.world.around(np.tile(self.theme, (64, 1)))
        clean, spoilt = (self.world.rows(one, self.labels, 4) for one in (self.web, web))
        self.check(fit(clean, self.world.names()), fit(spoilt, self.world.names()))

    def test_photos_that_are_marked_as_no_class_teach_it(self):
        rows = self.world.rows(self.web, self.labels, 4, self.like_the_theme(8))
        self.check(fit(rows.take(slice(-8))), fit(answering(rows, slice(-8, None), OUTLIER)))

    @pytest.mark.parametrize("shots", [0, 4])
    def test_frames_like_a_blank_are_unknown_whatever_class_they_lean_to(self, shots):
        world, rows = self.world, self.world.rows(self.web, self.labels, shots)
        blanks = unit(world.common + 2 * world.means[:3] + 2 * world.directions(3))
        frames = unit(np.repeat(blanks, 10, axis=0) + 0.3 * world.directions(30))
        before, after = fit(rows).head, fit(rows, blanks=blanks).head
        assert np.mean(before.answer(frames)[1] > 0) < 0.5
        assert (after.answer(frames)[1] > 0).all()
        np.testing.assert_array_equal(*(x.answer(self.known)[1] > 0 for x in (before, after)))
