"""The default recipe on made-up features, where the truth is known."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.covariance import empirical_covariance

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.errors import FoproError
from fopro_jax.studies.truth import calibration_error, score_flags
from fopro_jax.training.devices import Devices
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import CachedInputs
from fopro_jax.training.loop import fit
from fopro_jax.vectors import unit_rows
from fopro_jax.webly import anchoring, calibration, heads, looks, whitening
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.calibrated import CalibratedFoPro
from fopro_jax.webly.whitening import Moments
from tests.webly.toy import OneLayer

CLASSES, WIDTH, PER_CLASS = 8, 64, 100


class World:
    """Classes are directions. Real photos have a shift in common, and vary in ways of their own."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.directions = np.linalg.qr(self.rng.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)

    def draw(self, things, real=False, spread=0.1):
        things = np.asarray(things, int)
        features = self.directions[things] + spread * self.rng.normal(size=(len(things), WIDTH))
        if real:
            clutter = self.rng.normal(size=(len(things), 1)) * (
                self.directions[2] - self.directions[3] + self.directions[40]
            )
            features += 0.9 * self.directions[1] + self.directions[41] + 0.6 * clutter
        return unit_rows(features + self.directions[-1]).astype(np.float32)


def run(tmp_path, web, labels, shots, shot_labels, verified=()):
    config = load_config("default", {"views.shots": "centre", "calibrated.relation_steps": 300})
    roster = Roster.create(labels, shot_labels, CLASSES)
    roster = dataclasses.replace(
        roster, verified=roster.trusted | np.isin(np.arange(len(roster)), verified)
    )
    backbone = Backbone(encoder=OneLayer(), start=1, width=WIDTH, batch_size=128, group_size=32)
    method = CalibratedFoPro(config, backbone, roster)
    inputs = CachedInputs(web[:, None], shots[:, None], np.ones(len(roster), bool))
    devices = Devices("jit", jax.devices()[:1])
    feed = Feed(
        inputs=inputs,
        roster=roster,
        sampler=method.sampler,
        devices=devices,
        batch_size=128,
        seed=0,
    )
    state = fit(method, {"params": {}, "batch_stats": {}}, feed, tmp_path).state
    return method.judge(state, feed.survey), lambda x: heads.classify(
        method.readout(state), x
    ).argmax(1)


def test_it_finds_flips_junk_a_bad_query_and_a_wrong_shot_and_keeps_a_second_look(tmp_path):
    world, labels = World(), np.repeat(np.arange(CLASSES), PER_CLASS)
    place, things, kinds = (
        np.arange(len(labels)) % PER_CLASS,
        labels.copy(),
        np.full(len(labels), "clean", object),
    )
    flips, junk, bad = place < 15, (place >= 15) & (place < 22), (labels == 4) & (place >= 55)
    things[flips] = (labels[flips] + world.rng.integers(1, CLASSES, flips.sum())) % CLASSES
    things[bad] = 20  # More images than the class itself has in that folder.
    second_look = (labels == 5) & (place >= 65)
    things[second_look] = 21
    kinds[flips], kinds[junk], kinds[bad], kinds[second_look] = "flip", "junk", "bad_query", "look"
    web = world.draw(things)
    web[junk] = world.draw(world.rng.integers(22, 40, junk.sum()), spread=0.2)
    shot_labels = np.repeat(np.arange(CLASSES), 4)
    shown = shot_labels.copy()
    shown[20], shown[24] = 21, 0  # One shot of the second look, and one wrong shot.

    judgement, predict = run(
        tmp_path, web, labels, world.draw(shown, True), shot_labels, verified=[0]
    )

    count = len(labels)
    flagged = judgement.labels[:count] != labels
    result = score_flags(flagged, judgement.scores[:count], flips | junk | bad, kinds.astype(str))
    assert result["f1"] > 0.95 and result["calibration_error"] < 0.05, str(result)
    assert result["junk_flagged"] > 0.8 and result["bad_query_flagged"] > 0.95
    assert result["look_flagged"] < 0.1
    assert np.mean(judgement.labels[:count][flips] == things[flips]) > 0.9
    assert np.mean(judgement.off_topic[:count][bad]) > 0.95
    assert (judgement.labels[0], judgement.scores[0]) == (0, 1)  # The user's word stands.
    assert np.flatnonzero(judgement.labels[count:] != shot_labels).tolist() == [24]
    assert judgement.likeliest[count + 24] == 0
    real = world.draw(labels, real=True)
    web_means = Moments.of(world.draw(labels), np.eye(CLASSES)[labels]).means()
    assert np.mean((real @ web_means.T).argmax(1) == labels) < 0.85
    assert np.mean(predict(real) == labels) > 0.95


def test_clean_labels_stay_and_classes_may_have_any_number_of_shots_or_images(tmp_path):
    world = World(1)
    labels = np.repeat(np.arange(CLASSES), [100] * 5 + [30, 1, 0])
    shot_labels = np.repeat(np.arange(CLASSES), [20, 1, 0, 3, 0, 1, 0, 2])
    shots = world.draw(shot_labels, spread=0.25)
    judgement, predict = run(tmp_path, world.draw(labels, spread=0.25), labels, shots, shot_labels)
    assert np.mean(judgement.labels[: len(labels)] != labels) < 0.02
    assert judgement.labels[len(labels) - 1] == 6
    assert np.array_equal(predict(world.draw(np.arange(CLASSES), spread=0)), np.arange(CLASSES))


@pytest.mark.parametrize("spread", [0.8, 1000])
def test_features_that_say_little_or_nothing_are_no_reason_to_doubt_clean_labels(tmp_path, spread):
    world, labels = World(2), np.repeat(np.arange(CLASSES), 60)
    judgement, _ = run(
        tmp_path, world.draw(labels, spread=spread), labels, world.draw([]), labels[:0]
    )
    assert np.mean(judgement.labels != labels) < 0.05


def test_good_features_may_contradict_even_most_labels():
    rng, truth = np.random.default_rng(0), np.arange(800) % CLASSES
    similarities = 0.5 * np.eye(CLASSES)[truth] + 0.15 * rng.normal(size=(800, CLASSES))
    assert calibration.can_judge(
        similarities, np.where(rng.random(800) < 0.7, rng.permutation(truth), truth)
    )


def test_a_run_too_large_for_the_recipe_is_sent_to_the_papers():
    backbone = Backbone(encoder=OneLayer(), start=1, width=2**18, batch_size=128, group_size=32)
    roster = Roster.create(np.arange(2), np.arange(2), 2)
    with pytest.raises(FoproError, match=r"262,144 features.*fopro_paper"):
        CalibratedFoPro.check_size(backbone, roster)


def test_held_out_similarities_match_a_fresh_fit_without_the_fold():
    world, labels = World(), np.arange(120) % 3
    features, folds = world.draw(labels), whitening.stratified_folds(labels, 0)
    assert (np.bincount(labels * 5 + folds) == 8).all()
    ours, distances = whitening.held_out_similarities(
        features, np.eye(3, dtype=np.float32)[labels], folds, 2.0
    )
    for row in (0, 7, 119):
        x, y = features[folds != folds[row]].astype(float), labels[folds != folds[row]]
        means = np.stack([x[y == k].mean(0) for k in range(3)])
        covariance = empirical_covariance(x - means[y])
        metric = np.linalg.inv(covariance + 2 * np.trace(covariance) / WIDTH * np.eye(WIDTH))
        image = features[row] - means.mean(0)
        length = np.sqrt(image @ metric @ image)
        expected = [
            image @ metric @ c / length / np.sqrt(c @ metric @ c) for c in means - means.mean(0)
        ]
        np.testing.assert_allclose(ours[row], expected, atol=1e-3)
        assert distances[row] == pytest.approx(length, rel=1e-3)


def test_the_relation_module_is_a_distribution_that_matches_its_story():
    rng = np.random.default_rng(0)
    params = {
        name: rng.normal(size=np.shape(value))
        for name, value in calibration.init_relation(3).items()
    }
    s, frequencies = rng.uniform(-1, 1, 3), np.array([0.2, 0.3, 0.5])
    joint = calibration.joint_probabilities(
        params, np.tile(s, (3, 1)), np.zeros(3), np.arange(3), frequencies, 6.0
    )
    assert joint.sum() == pytest.approx(1, abs=1e-5)
    junk, pull = (
        1 / (1 + np.exp(-6 * params["junk_below"])),
        6 / (1 + np.exp(-params["look_alike"])),
    )
    truth = frequencies * np.exp(np.exp(params["log_scale"]) * s + params["class_bias"])
    for true in range(3):
        filed = np.exp(
            [
                pull * s[y]
                + params["confusion"][true, y]
                + (params["care"] + np.log(2)) * (y == true)
                for y in range(3)
            ]
        )
        expected = (1 - junk) * truth[true] / truth.sum() * filed / filed.sum()
        np.testing.assert_allclose(joint[:, true], expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_shots_are_trusted_as_far_as_they_differ_from_the_web(seed):
    world, labels, shot_labels = World(seed), np.arange(800) % CLASSES, np.arange(32) % CLASSES
    web = Moments.of(world.draw(labels), np.eye(CLASSES, dtype=np.float32)[labels])
    same, real = (
        anchoring.anchor(
            web,
            world.draw(shot_labels, real)[:, None],
            shot_labels,
            ridge=2,
            shift=True,
            nuisance=1,
            shot_weight=0.4,
        )
        for real in (False, True)
    )
    assert same.gap < 0.1 and real.gap > 0.5
    assert np.abs(same.offsets).max() < 0.2 * np.abs(real.offsets).max()


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_the_shots_and_nothing_else_tell_a_bad_query_among_any_number_of_classes(classes):
    world, labels = World(), np.repeat(np.arange(classes), 100)
    features, bad = world.draw(labels), np.arange(len(labels)) < 60
    features[bad] = unit_rows(features[bad] - features[bad].mean(0) + world.directions[20])
    shot_labels = np.arange(4 * classes) % classes
    found = looks.off_topic(features, labels, world.draw(shot_labels), shot_labels, classes, 4, 0)
    assert found[bad].mean() > 0.85 and not found[~bad].any()
    assert not looks.off_topic(features, labels, features[:0], labels[:0], classes, 4, 0).any()


def test_one_shot_does_not_condemn_a_look_that_is_no_stranger_than_a_class():
    world, labels = World(), np.repeat(np.arange(CLASSES), 100)
    features = world.draw(np.where(np.arange(len(labels)) < 50, 20, labels))
    features[:50] = unit_rows(features[:50] + 0.4 * world.directions[20])

    def found(shots):
        shot_labels = np.arange(shots * CLASSES) % CLASSES
        return looks.off_topic(
            features, labels, world.draw(shot_labels), shot_labels, CLASSES, 4, 0
        )

    assert found(4).sum() > 40 and not found(1).any()


def test_calibration_error():
    outcomes = np.array([True, False, True, True])
    assert calibration_error(np.array([0.5, 0.5, 1.0, 1.0]), outcomes) == 0
    assert calibration_error(np.array([0.9, 0.9, 0.2, 0.2]), outcomes) == pytest.approx(0.6)
