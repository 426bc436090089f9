import dataclasses

import numpy as np
import pytest

from fopro_jax.data.roster import OUTLIER, Reason, Roster
from fopro_jax.recipe.concluding import conclude
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import World, accuracy, answering, encoded, f1, run, verdicts


@pytest.mark.parametrize(("shots", "is_named"), [(0, False), (0, True), (4, False), (4, True)])
def test_files_of_other_classes_move_and_junk_is_dropped(shots, is_named):
    world = World()
    labels = world.each(60)
    shown = world.spoil(labels)
    found = verdicts(world.rows(world.web(shown), labels, shots), is_named * world.names())
    assert np.mean(found.labels == shown) > 0.95
    assert np.mean(found.labels[shown == OUTLIER] == OUTLIER) > 0.9
    assert calibration_error(found.scores, shown == labels) < 0.05


_TOO_SURE = pytest.mark.xfail(reason="Eq 7 cannot tell vague features from misfiling", strict=True)


@pytest.mark.parametrize("spread", [1, 3, *(pytest.param(x, marks=_TOO_SURE) for x in (6, 1000))])
def test_clean_labels_stay_however_little_the_features_say(spread):
    world = World(spread=spread)
    labels = world.each(50)
    assert np.mean(verdicts(world.rows(world.web(labels), labels, 2)).labels != labels) < 0.06


@pytest.mark.parametrize(("shots", "is_named"), [(0, True), (4, False)])
def test_a_folder_that_is_mostly_something_else(shots, is_named):
    world = World()
    labels = world.each(60)
    web = world.web(labels)
    web[:40] = world.around(np.tile(world.directions(), (40, 1)) - world.common / 2)
    found = verdicts(world.rows(web, labels, shots), is_named * world.names())
    assert f1(found.labels != labels, np.arange(len(web)) < 40) > 0.9
    assert np.mean(found.reasons[:40] == Reason.OFF_TOPIC) > 0.8


def test_a_frame_of_the_scene_that_the_classes_share_is_never_junk():
    world = World(2)
    labels = world.each(30)
    web = world.web(labels)
    web[:5] = world.around(np.tile((2 * world.means[0] + world.means[1]) / 3, (5, 1)))
    rows = world.rows(web, labels)
    in_scene = np.arange(len(rows)) >= 5
    assert np.all(verdicts(dataclasses.replace(rows, in_scene=in_scene)).labels[:5] == OUTLIER)
    assert np.all(verdicts(dataclasses.replace(rows, in_scene=~in_scene)).labels[:5] == 0)


def test_a_second_look_that_no_photo_shows_stays():
    world = World()
    labels, style = world.each(60), world.directions()
    is_styled = np.arange(len(labels)) % 60 < np.where(labels == 0, 40, 10)
    web = world.around(world.means[labels] + is_styled[:, None] * style)
    assert np.mean(verdicts(world.rows(web, labels, 4)).labels != labels) < 0.03


@pytest.mark.parametrize(("classes", "share"), [(2, 0.3), (10, 0.4)])
def test_slips_that_all_go_to_one_neighbour(classes, share):
    world = World(classes, spread=2)
    shown = world.each(50)
    labels = np.where(world.rng.random(len(shown)) < share, (shown + 1) % classes, shown)
    found = verdicts(world.rows(world.web(shown), labels, 4), world.names())
    assert f1(found.labels != labels, shown != labels) > 0.95


@pytest.mark.parametrize(("classes", "files", "junk"), [(8, 60, 0.7), (12, 4, 0.1), (100, 8, 0.1)])
def test_much_junk_few_files_and_many_classes(classes, files, junk):
    world = World(classes)
    labels = world.each(files)
    shown = world.spoil(labels, 0.15, junk)
    found = verdicts(world.rows(world.web(shown), labels, 2), world.names())
    assert f1(found.labels != labels, shown != labels) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_files_and_of_classes_changes_nothing(seed):
    world = World(5, seed, spread=2)
    rows, names, features = world.scrape(shots=2 * seed), world.names(), world.exam(2)[0]
    order, places = world.rng.permutation(200), world.rng.permutation(5)
    moved = rows.take(np.r_[order, 200 : len(rows)])  # The photos' order decides their folds.
    moved = dataclasses.replace(moved, labels=places[moved.labels])
    (before, old), (after, new) = run(rows, names), run(moved, names[np.argsort(places)])
    np.testing.assert_allclose(after.scores, before.scores[order], atol=2e-3)
    np.testing.assert_array_equal(after.likeliest, places[before.likeliest[order]])
    logits, strangeness = new.head.answer(features)
    np.testing.assert_allclose(logits[:, places], old.head.logits(features), atol=0.02)
    np.testing.assert_allclose(strangeness, old.head.answer(features)[1], atol=0.02)


def test_a_few_more_files_change_few_verdicts():
    world = World(spread=2)
    rows, names = world.scrape(80), world.names()
    old = world.rng.permutation(len(rows))[: round(len(rows) / 1.05)]
    before, after = verdicts(rows.take(old), names), verdicts(rows, names)
    assert np.mean(before.labels != after.labels[old]) < 0.02


def test_copies_do_not_vouch_for_each_other():
    world = World(4)
    labels = world.each(30)
    web = world.web(np.r_[OUTLIER, labels[1:]])

    def judged(pictures):
        roster = Roster.create(labels[pictures], labels[:0], 4)
        return conclude(encoded(world.rows(web[pictures], roster.labels)), roster, pictures)[0]

    pictures = np.r_[:120, [0] * 20]
    once, often = judged(np.arange(120)), judged(pictures)
    np.testing.assert_allclose(often.scores, once.scores[pictures], atol=1e-4)
    assert (often.labels[pictures == 0] == OUTLIER).all()


@pytest.mark.parametrize("seed", range(3))
def test_any_correction_is_obeyed(seed):
    world = World(4, seed)
    rows, asked = world.scrape(shots=seed), world.rng.choice(160, 20, replace=False)
    answers = world.rng.integers(OUTLIER, 4, 20)
    found = verdicts(answering(rows, asked, answers), world.names())
    np.testing.assert_array_equal(found.labels[asked], answers)


@pytest.mark.parametrize(("dropped", "kept"), [(3, 0), (10, 0), (3, 3)])
def test_dropping_a_few_files_that_look_right_condemns_no_others(dropped, kept):
    world = World()
    labels, asked = world.each(60), world.rng.choice(480, dropped + kept, replace=False)
    answers = np.where(np.arange(len(asked)) < dropped, OUTLIER, labels[asked])
    rows = answering(world.rows(world.web(labels), labels, 4), asked, answers)
    assert np.sum(verdicts(rows, world.names()).labels != labels) <= dropped + 5


@pytest.mark.parametrize("shots", [0, 4])
@pytest.mark.parametrize("fault", ["private", "swapped", "all moved", "of another class", "vague"])
def test_a_wrong_name_never_empties_a_folder(fault, shots):
    world = World()
    labels, names = world.each(40), world.names()
    names = {
        "private": np.vstack([0.2 * world.directions(), names[1:]]),
        "swapped": names[[1, 0, *range(2, 8)]],
        "all moved": np.roll(names, 1, axis=0),
        "of another class": names[[1, *range(1, 8)]],
        "vague": np.vstack([0.2 * world.common, names[1:]]),
    }[fault]
    shown = world.spoil(labels)
    found, fitted = run(world.rows(world.web(shown), labels, shots), names)
    for label in range(8):
        assert np.mean(found.labels[(labels == label) & (shown == label)] == label) > 0.85
    assert accuracy(fitted.head, *world.exam()) > 0.95


@pytest.mark.parametrize("shots", [0, 4])
def test_a_folder_of_many_things_keeps_its_files(shots):
    """Like one that is called `other`."""
    world = World(4)
    labels, kinds = world.each(60), world.directions(6)
    rows = world.rows(world.web(labels), labels, shots)
    is_other = rows.labels == 0
    rows.features[is_other] = world.around(kinds[np.arange(is_other.sum()) % 6])
    found = verdicts(rows, np.vstack([0.2 * world.directions(), world.names()[1:]]))
    assert np.mean(found.labels[:60] == 0) > 0.8


def test_a_misfiled_photo_does_not_condemn_its_folder():
    world = World()
    labels = world.each(40)
    rows = world.rows(world.web(labels), labels, 1)
    rows.features[-1] = world.photos(np.array([0]))[0]
    assert np.mean(verdicts(rows, world.names()).labels[labels == 7] == 7) > 0.95


def test_one_class_is_judged_by_its_name():
    world = World(1)
    labels = world.each(100)
    shown = world.spoil(labels, flips=0, junk=0.3)
    found = verdicts(world.rows(world.web(shown), labels), world.names())
    assert f1(found.labels != labels, shown != labels) > 0.9


def test_a_file_with_nothing_to_go_by_claims_no_certainty():
    world = World(3)
    labels = np.array([0] * 30 + [1] * 30 + [2])
    found = verdicts(world.rows(world.web(labels), labels))
    assert (found.reasons[-1], found.labels[-1]) == (Reason.NOT_JUDGED, 2)
    assert found.scores[-1] < 0.9


class TestAThemeInEveryFolder:
    """Like dishes among vegetables: each goes with its folder, and no source condemns it."""

    def setup_method(self):
        self.world = world = World()
        self.labels, self.theme = world.each(60), world.directions()
        self.is_dish = world.rng.random(len(self.labels)) < 0.3
        web = world.around(world.means[self.labels] + self.is_dish[:, None] * 0.8 * self.theme)
        self.rows = world.rows(web, self.labels)

    def found(self, rows, *texts):
        return verdicts(rows, *texts).labels != self.labels

    def test_answers_are_obeyed_and_move_similar_files(self):
        asked = self.world.rng.choice(len(self.labels), 60, replace=False)
        truth = np.where(self.is_dish, OUTLIER, self.labels)
        flagged = self.found(answering(self.rows, asked, truth[asked]))
        assert np.array_equal(flagged[asked], self.is_dish[asked])
        assert f1(self.found(self.rows), self.is_dish) < 0.3
        assert f1(flagged, self.is_dish) > 0.7

    def test_one_odd_answer_moves_no_other_file(self):
        odd = np.flatnonzero(~self.is_dish)[:1]
        changed = self.found(answering(self.rows, odd, OUTLIER)) != self.found(self.rows)
        assert changed[odd].all()
        assert changed.sum() <= 3

    def test_words_can_say_what_does_not_belong(self):
        flagged = self.found(self.rows, self.world.names(), 0.2 * self.theme[None])
        assert f1(flagged, self.is_dish) > 0.9


def test_photos_that_say_nothing_condemn_no_look():
    world = World()
    labels = world.each(60)
    world.real_means = world.directions(world.classes)
    assert np.mean(verdicts(world.rows(world.web(labels), labels, 4)).labels != labels) < 0.02
