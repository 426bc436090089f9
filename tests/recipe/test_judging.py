import numpy as np
import pytest

from fopro_jax.data.roster import OUTLIER, Reason
from fopro_jax.recipe.evidence import gather_evidence
from fopro_jax.recipe.likeness import fit_space
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import World, answering, f1, verdicts


@pytest.mark.parametrize(("shots", "is_named"), [(0, False), (0, True), (4, False), (4, True)])
def test_files_of_other_classes_move_and_junk_is_dropped(shots, is_named):
    world = World()
    labels = world.each(60)
    shown = world.spoil(labels)
    found = verdicts(world.rows(world.web(shown), labels, shots), is_named * world.names())
    assert np.mean(found.labels == shown) > 0.95
    assert np.mean(found.labels[shown == OUTLIER] == OUTLIER) > 0.9
    assert calibration_error(found.scores, shown == labels) < 0.05


@pytest.mark.parametrize("spread", [1, 6, 1000])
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


@pytest.mark.parametrize(
    ("classes", "files", "junk"), [(8, 60, 0.7), (12, 4, 0.1), (1000, 12, 0.1)]
)
def test_much_junk_few_files_and_many_classes(classes, files, junk):
    world = World(classes)
    labels = world.each(files)
    shown = world.spoil(labels, 0.15, junk)
    found = verdicts(world.rows(world.web(shown), labels, 2), world.names())
    assert f1(found.labels != labels, shown != labels) > 0.9


def test_the_order_of_files_changes_nothing_and_more_files_little():
    world = World(spread=2)
    rows, names = world.scrape(80), world.names()
    found, order = verdicts(rows, names), world.rng.permutation(len(rows))
    np.testing.assert_allclose(
        verdicts(rows.take(order), names).scores, found.scores[order], atol=0.02
    )
    old = order[: round(len(rows) / 1.05)]
    assert np.mean(verdicts(rows.take(old), names).labels != found.labels[old]) < 0.02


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
        assert f1(flagged, self.is_dish) > 0.9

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


def test_a_class_with_no_name_does_not_take_its_neighbours_names_away():
    world = World()
    web, names = world.scrape(10), world.names() * (np.arange(8) > 0)[:, None]
    evidence = gather_evidence(fit_space(web), web.take(slice(0)), names, names[:0])
    measures = evidence.measures(np.zeros(len(web), int), np.ones(evidence.candidates.shape))
    assert (np.isnan(measures.values[:, 0]) == (web.labels == 0)).all()
