"""The least that a run can be given. Each gives finite results, and no warning."""

import numpy as np
import pytest

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.recipe.concluding import conclude, follow
from tests.recipe.world import World, encoded

pytestmark = pytest.mark.filterwarnings("error")

# The web files and the trusted photos of each class.
SIZES = {
    "no web files": ([0, 0, 0], [3, 3, 3]),
    "one photo a class and no more": ([0, 0], [1, 1]),
    "one photo and no more": ([0, 0], [1, 0]),
    "one class": ([20], [0]),
    "one class with photos": ([20], [2]),
    "one file": ([1], [0]),
    "one file a class": ([1, 1, 1], [0, 0, 0]),
    "one file and one photo a class": ([1, 1], [1, 1]),
    "an empty class": ([10, 0, 10], [2, 0, 2]),
    "one folder": ([10, 0], [0, 2]),
    "one photo": ([10, 10], [0, 1]),
    "plenty": ([10, 10, 10], [2, 2, 2]),
}


def task(files, photos, is_named, pool=0):
    world = World(len(files))
    labels, shots = (np.repeat(np.arange(len(files)), counts) for counts in (files, photos))
    rows = world.rows(world.web(labels), labels, shots, world.photos(np.zeros(pool, int)))
    inputs = encoded(rows, is_named * world.names(), blanks=world.directions(3))
    return world, inputs, Roster.create(labels, shots, len(files), pool)


def sound(world, inputs, roster, pictures=None):
    """The verdicts, once they and both ways to a head have been checked."""
    pictures = np.arange(len(roster)) if pictures is None else pictures
    judgement, fitted, *_ = conclude(inputs, roster, pictures)
    assert ((judgement.scores >= 0) & (judgement.scores <= 1)).all()
    for one in (fitted, follow(judgement, inputs, roster, pictures).fitted):
        assert (one is None) == (world.classes == 1)
        if one:
            assert all(np.isfinite(x).all() for x in one.head.answer(world.exam(2)[0]))
    if fitted and (estimate := fitted.estimate):
        assert 0 <= estimate.interval[0] <= estimate.accuracy + 1e-6
        assert estimate.accuracy - 1e-6 <= estimate.interval[1] <= 1
    return judgement


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("case", SIZES)
def test_right_files_stay_however_few_they_are(case, is_named):
    world, inputs, roster = task(*SIZES[case], is_named, pool=int(is_named))
    assert np.sum((sound(world, inputs, roster).labels != roster.given)[roster.web]) <= 1


def test_names_alone():
    world, inputs, roster = task([0, 0, 0], [0, 0, 0], True)
    sound(world, inputs, roster)
    features, truth = world.exam()
    logits = conclude(inputs, roster, np.arange(0)).fitted.head.logits(features)
    assert np.mean(logits.argmax(axis=1) == truth) > 0.9


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("case", ["one class", "one file a class", "plenty"])
class TestNothingToLearnFrom:
    @pytest.mark.parametrize("are_copies", [False, True])
    def test_all_files_are_the_same(self, case, is_named, are_copies):
        world, inputs, roster = task(*SIZES[case], is_named)
        inputs.features[:] = inputs.features[0]
        sound(world, inputs, roster, np.arange(len(roster)) * (not are_copies))

    @pytest.mark.parametrize("photos_too", [False, True])
    def test_the_user_drops_every_file(self, case, is_named, photos_too):
        world, inputs, roster = task(*SIZES[case], is_named)
        rows = np.flatnonzero(roster.web | photos_too)
        judgement = sound(world, inputs, roster.corrected(dict.fromkeys(rows, OUTLIER)))
        assert (judgement.labels[rows] == OUTLIER).all()

    def test_no_web_file_is_readable(self, case, is_named):
        world, inputs, roster = task(*SIZES[case], is_named, pool=1)
        judgement = sound(world, inputs._replace(readable=~roster.web), roster)
        assert not judgement.readable[roster.web].any()
