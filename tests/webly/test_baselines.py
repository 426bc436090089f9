"""Each baseline's defining rule, and each one through the real loop on a toy task."""

import dataclasses
import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Block, Encoder, select_blocks
from fopro_jax.encoders.layers import conv_bn, pooled
from fopro_jax.errors import FoproError
from fopro_jax.jobs.settings import plan_run
from fopro_jax.studies.fopro_study import BASELINES
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import CachedInputs
from fopro_jax.training.loop import fit, start_optimizer
from fopro_jax.vectors import fold_channels
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.baselines import cleannet, curriculumnet, mentornet, scc
from fopro_jax.webly.collective import AXIS
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.state import Batch

CLASSES, WEB, WIDTH, BATCH = 4, 160, 8, 30  # Four devices pad a batch of 30.
SETTINGS = {
    "batch_size": BATCH,
    "image_size": 2,
    "epochs": (0, 0, 0, 10),
    "min_epoch_steps": 6,
    "optimizer.learning_rate": 0.1,
    "optimizer.frozen_epochs": 0,
    "fopro.hidden_width": 0,
    "fopro.embedding_width": 8,
    "fopro.queue_length": 64,
    "fopro.prototype_momentum": 0.9,
    "baselines.cleannet.references": 4,
    "baselines.cleannet.steps": 40,
}

_rng = np.random.default_rng(0)
TRUTH = np.arange(WEB + 3 * CLASSES) % CLASSES
WRONG = (np.arange(len(TRUTH)) < WEB) & (np.arange(len(TRUTH)) % 5 == 0)
LABELS = np.where(WRONG, (TRUTH + _rng.integers(1, CLASSES, len(TRUTH))) % CLASSES, TRUTH)
POINTS = (3 * np.eye(WIDTH)[TRUTH] + 0.4 * _rng.standard_normal((len(TRUTH), WIDTH))).astype("f4")


class Toy(Encoder):
    @nn.nowrap
    def blocks(self):
        return pooled([Block(lambda x, groups: conv_bn(x, groups, "", WIDTH, 1))] * 2)


def create(name, start=1, shots=True, **overrides):
    config = load_config("default", SETTINGS | {"method": name} | overrides)
    backbone = Backbone(encoder=Toy(), start=start, width=WIDTH, batch_size=BATCH, group_size=BATCH)
    roster = Roster.create(LABELS[:WEB], LABELS[WEB:] if shots else LABELS[:0], CLASSES)
    return METHODS[name](config, backbone, roster)


@functools.cache
def toy_variables():
    variables = on_host(jax.jit(Toy().init)(jax.random.key(0), np.zeros((1, 2, 2, 3), "f4")))
    variables["params"]["block_01"]["conv"]["kernel"] = np.eye(WIDTH, dtype="f4")[None, None]
    return variables


def feed_of(method, devices=None):
    views = POINTS[:, None, None, None]
    return Feed(
        inputs=CachedInputs(views[:WEB], views[WEB:], np.ones(len(POINTS), bool)),
        roster=method.roster,
        sampler=method.sampler,
        devices=Devices(devices=devices),
        batch_size=BATCH,
        seed=0,
    )


class Run(NamedTuple):
    method: object
    state: object
    history: list
    judgement: object


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    @functools.cache
    def run(name):
        method = create(name)
        feed, encoder = feed_of(method), select_blocks(toy_variables(), 1, 2)
        state, metrics = fit(method, encoder, feed, tmp_path_factory.mktemp(name))
        history = metrics["history"]
        return Run(method, on_host(state), history, method.judge(state, feed.survey))

    return run


@pytest.mark.parametrize("name", BASELINES)
def test_learns_the_true_classes_from_noisy_labels(trained, name):
    run = trained(name)
    assert run.state.step == run.method.total_steps
    assert np.mean(run.judgement.likeliest == TRUTH) > 0.9
    assert run.judgement.scores[WRONG].mean() < run.judgement.scores[~WRONG].mean() / 2


@pytest.mark.parametrize("name", ["vanilla", "mopro", "scc", "coteaching"])  # One for each step.
@pytest.mark.parametrize(
    ("start", "view"),
    [(0, np.zeros((BATCH, 2, 2, 3), np.uint8)), (2, np.zeros((BATCH, WIDTH), np.float16))],
    ids=["images", "frozen"],
)
def test_step_keeps_the_state_whatever_is_frozen(name, start, view):
    method = create(name, start, **{"encoder.weights": "random"})
    rows, mask, stage = np.arange(BATCH), np.ones(BATCH, bool), method.stages()[0]
    batch = Batch(view, view, rows, rows % CLASSES, ~mask, ~mask, mask)

    def before_and_after(key):
        state = start_optimizer(stage, method.init(key, select_blocks(toy_variables(), start, 2)))
        return state, Devices(devices=jax.devices()[:1]).compile_step(stage)(state, batch, key)[0]

    before, after = jax.eval_shape(before_and_after, jax.random.PRNGKey(0))
    describe = functools.partial(jax.tree.map, lambda leaf: (leaf.shape, leaf.dtype))
    assert describe(before) == describe(after)


def test_vanilla_takes_every_label_at_its_class_weight(trained):
    run = trained("vanilla")
    assert (run.judgement.labels == LABELS).all()
    assert [window["weight"] for window in run.history] == pytest.approx([1] * len(run.history))
    method = create("vanilla")
    method.roster = dataclasses.replace(method.roster, class_weights=np.float32([1, 2, 3, 4]))
    verified, valid = np.array([False, True, False]), np.array([True, True, False])
    batch = Batch(None, None, None, np.array([3, 1, 0]), verified, verified, valid)
    assert method.counted(batch, np.array([0.5, 0.0, 1.0])).tolist() == [2, 2, 0]


def test_shots_get_a_quota_only_on_request():
    def shots_per_batch(**overrides):
        sampler = create("vanilla", shot_share=0.5, **overrides).sampler
        return np.mean([np.sum(sampler.rows(step) >= WEB) for step in range(20)])

    assert shots_per_batch() < 3 and shots_per_batch(**{"baselines.shot_quota": True}) == BATCH / 2


def test_mopro_relabels_above_its_threshold_and_drops_below_chance(trained):
    scores = np.array([[0.85, 0.05, 0.05, 0.05], [0.6, 0.3, 0.05, 0.05], [0.7, 0.2, 0.05, 0.05]])
    run, unverified = trained("mopro"), np.zeros(3, bool)
    batch = Batch(None, None, None, np.ones(3, int), unverified, unverified, ~unverified)
    temperature = run.method.config.fopro.temperature
    labels, _ = run.method.correct(np.log(scores), temperature * np.log(scores), batch)
    assert labels.tolist() == [0, 1, -1]
    assert np.mean(run.judgement.labels[WRONG] == TRUTH[WRONG]) > 0.8
    assert run.history[-1]["relabelled"] == pytest.approx(WRONG.mean(), abs=0.06)


def test_scc_blends_each_label_with_the_first_models_scores(trained):
    stored = trained("scc").state.memory
    scores = np.zeros((len(LABELS), CLASSES))
    np.put_along_axis(scores, stored.classes, stored.scores, axis=1)
    given = np.eye(CLASSES, dtype="f4")[LABELS]
    confidence = np.square(scores * given).sum(1, keepdims=True)
    confidence[WEB:] = 1
    targets = stored.targets(np.arange(len(LABELS)), given)
    np.testing.assert_allclose(targets, confidence * given + (1 - confidence) * scores, atol=1e-6)
    assert np.mean(targets.argmax(1) == TRUTH) > 0.9


@pytest.mark.parametrize("devices", [1, 3])
def test_mixup_takes_from_the_valid_image_before_on_any_device(devices):
    images, valid = np.arange(6, dtype="f4")[:, None] * 10, np.arange(6) != 2
    split = [rows.reshape(devices, -1, *rows.shape[1:]) for rows in (images, -images, valid)]
    mixed = jax.jit(jax.vmap(functools.partial(scc.mixup, share=0.8), axis_name=AXIS))(*split)
    np.testing.assert_allclose(mixed[0].ravel(), [0, 8, 18, 30, 38, 48], atol=1e-5)
    np.testing.assert_allclose(mixed[1], -mixed[0])


def lowest(losses, candidates, count):
    return set(sorted(np.flatnonzero(candidates), key=lambda row: losses[row])[:count])


def selections(name, step):
    """On 22 images, of which 20 are valid and 10 of those agreed on."""
    losses = np.random.default_rng(step).random((22, 2))
    agree, valid = np.arange(22) % 2 == 0, np.arange(22) >= 2
    method = create(name, **{f"baselines.{name}.warm_up": 0.5})  # Until step 30.
    chosen = np.asarray(jax.jit(method.select)(step, losses, agree, valid))
    return [set(np.flatnonzero(column)) for column in chosen.T], losses, agree, valid


def test_decoupling_learns_only_from_disagreements_after_its_warm_up():
    assert selections("decoupling", 29)[0] == [set(range(2, 22))] * 2
    assert selections("decoupling", 30)[0] == [set(range(3, 22, 2))] * 2


@pytest.mark.parametrize(("step", "count"), [(0, 20), (15, 17), (50, 14)])
def test_coteaching_learns_from_the_peers_lowest_losses(step, count):
    chosen, losses, _, valid = selections("coteaching", step)
    assert chosen == [lowest(losses[:, peer], valid, count) for peer in (1, 0)]


def test_peer_learning_selects_only_among_agreements():
    chosen, losses, agree, valid = selections("peer_learning", 50)
    disputed = set(np.flatnonzero(valid & ~agree))
    assert chosen == [disputed | lowest(losses[:, peer], valid & agree, 6) for peer in (1, 0)]


@pytest.mark.parametrize("weights", ["random", "pretrained"])
def test_peers_differ_from_the_start_except_in_pretrained_weights(weights):
    method = create("coteaching", **{"encoder.weights": weights})
    params = jax.jit(method.init)(jax.random.key(0), select_blocks(toy_variables(), 1, 2)).params
    kernels = [params[name]["block_01"]["conv"]["kernel"] for name in ("encoder", "peer_encoder")]
    assert np.array_equal(*kernels) == (weights == "pretrained")
    assert not np.allclose(params["classifier"]["kernel"], params["peer_classifier"]["kernel"])


@pytest.mark.parametrize("shots", [True, False])
def test_mentornet_learns_to_weight_down_high_losses(trained, shots):
    run = trained("mentornet")
    memory = run.state.memory
    if not shots:
        method = create("mentornet", shots=False)
        untaught = jax.tree.map(lambda leaf: leaf / 10, memory.mentor)
        state = run.state.replace(memory=memory.replace(mentor=untaught))
        memory = method.teach_mentor(state, feed_of(method).survey).memory
    weigh = jax.jit(mentornet.mentor_weights)
    low, high = weigh(memory.mentor, jnp.array([0.0, 4.0]), memory.percentile)
    assert low > 0.8 and high < 0.1
    assert run.history[0]["weight"] == pytest.approx(1)
    assert run.history[-1]["weight"] < 0.9


def test_curriculumnet_adds_tiers_from_the_densest_out(trained):
    run = trained("curriculumnet")
    tiers = run.state.memory.tiers
    assert np.all(tiers[WRONG] > 0) and np.mean(tiers[~WRONG] == 0) > 0.6
    weights = {window["stage"]: window["weight"] for window in run.history}
    assert weights["clean tier"] < weights["two tiers"] < weights["all tiers"] < 1

    restarted = run.method.design_curriculum(run.state, lambda *_: (POINTS, LABELS >= 0))
    assert restarted.params is run.state.memory.first_params


@pytest.mark.parametrize("points", [POINTS[:0], POINTS[:2], np.ones((9, 3))])
def test_a_class_too_small_or_plain_to_split_is_one_tier(points):
    assert curriculumnet.density_tiers(points, 0.6).tolist() == [0] * len(points)


def test_cleannet_weights_images_by_their_match_with_the_class(trained):
    weights = trained("cleannet").state.memory["weights"]
    assert weights.min() >= 0 and weights[WRONG].mean() < 0.3 and weights[~WRONG].mean() > 0.8

    # One image for each of two classes: a shot, then an unverified image that passes the margin.
    cosines, errors = np.array([[[0.7, 0.5]], [[0.9, 0.4]]]), np.array([[1.0], [2.0]])
    loss = jax.jit(cleannet.matcher_loss)(cosines, errors, np.array([[True], [False]]))
    assert loss == pytest.approx(((0.3 + 0.4) + 0.1 * 0.6 + 0.1 * 3) / 2)


def test_folding_keeps_the_lengths_of_wide_features():
    wide = np.random.default_rng(1).random((3, 20_000), np.float32)
    narrow = fold_channels(wide, 2048)
    assert narrow.shape == (3, 2048)
    np.testing.assert_allclose(*(np.linalg.norm(x, axis=1) for x in (wide, narrow)), rtol=0.06)


def test_a_share_above_one_is_refused():
    with pytest.raises(FoproError, match=r"coteaching\.drop_rate' must be from 0 to 1"):
        plan_run(load_config("default", {"baselines.coteaching.drop_rate": 30}))
