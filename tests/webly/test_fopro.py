"""The paper's recipe against a loop-by-loop version, and on several devices against one."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from fopro_jax.training.devices import Devices, on_host
from tests.webly import by_hand
from tests.webly.toy import BATCH, GROUP, toy_batch, toy_fopro, toy_state

KEY = jax.random.PRNGKey(7)


def assert_close(ours, expected, tolerance):
    def check(path, a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=str(path))

    jax.tree_util.tree_map_with_path(check, ours, expected)


def padded(batch, devices):
    extra = len(devices.local_positions(BATCH)) - BATCH
    return jax.tree.map(lambda rows: np.concatenate([rows, np.zeros_like(rows[:extra])]), batch)


def one_direction_per_array(params, seed):
    """Trees like `params` that are random in one array, and zero in the others."""
    rng, (leaves, tree) = np.random.default_rng(seed), jax.tree.flatten(params)
    for chosen in leaves:
        yield tree.unflatten([rng.normal(size=leaf.shape) * (leaf is chosen) for leaf in leaves])


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_step_matches_the_equations_written_as_loops(number):
    method, devices = toy_fopro(), Devices("jit", jax.devices()[:1])
    original = method.losses

    def telling_labels(*arguments):
        terms, labels = original(*arguments)
        jax.debug.callback(seen_labels.append, labels)
        return terms, labels

    method.losses, seen_labels, rules_met = telling_labels, [], set()
    # With a rate of 1, a step takes away exactly the gradient.
    stage = dataclasses.replace(method.stages()[number - 1], optimizer=optax.sgd(1.0))
    step = devices.compile_step(stage)
    for seed in range(4):
        state, batch = toy_state(method, stage, seed), toy_batch(seed)
        state = state.replace(step=np.int32(2 + seed % 2))  # Every other step ends an epoch.
        after, metrics = on_host(step(devices.replicate(state), devices.split(batch), KEY))

        ids = np.arange(BATCH) // GROUP
        shuffle_key = jax.random.split(jax.random.fold_in(KEY, state.step))[1]
        groups, shuffled = (
            [np.flatnonzero((order == group) & batch.valid).tolist() for group in (0, 1)]
            for order in (ids, np.asarray(jax.random.permutation(shuffle_key, ids)))
        )
        weights, settings = method.roster.class_weights, method.config.fopro
        given = (batch, groups, shuffled, settings, weights, seed % 2 == 0)
        losses, labels, rules, memory = by_hand.step(number, state, *given)
        rules_met |= rules

        assert_close({name: metrics[name] for name in losses}, losses, 1e-4)
        assert metrics["loss"] == pytest.approx(sum(losses.values()), rel=1e-4)
        gradient, _ = ravel_pytree(jax.tree.map(np.subtract, state.params, after.params))
        for direction in one_direction_per_array(state.params, seed):
            expected = by_hand.slope(number, state, direction, *given)
            assert_close(gradient @ ravel_pytree(direction)[0], expected, 1e-4)
        remembered = {
            "momentum_encoder": after.memory.momentum_encoder,
            "queue": vars(after.memory.queue),
            "prototypes": vars(after.memory.prototypes),
            "batch_stats": after.batch_stats["encoder"],
        }
        assert_close(remembered, memory, 1e-4)
        assert after.step == state.step + 1
        for row, label in labels.items():
            assert seen_labels[-1][row] == (-1 if label is None else label)
    assert rules_met >= {"clean", "not clean"}
    if number == 4:
        assert rules_met >= {"verified", "related", "relabelled", "hard", "dropped"}


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_four_devices_under_pmap_and_jit_equal_one(number):
    """The batch does not divide by four, and a batch-norm group spans two devices."""
    method = toy_fopro(
        ops=("jitter",), **{"optimizer.name": "sgd", "optimizer.learning_rate": 0.05}
    )
    stage, results = method.stages()[number - 1], []
    if number == 3:  # Adam would turn the rounding in a gradient of zero into a whole step.
        stage = dataclasses.replace(stage, optimizer=optax.sgd(0.05, 0.9))
    for parallel, count in [("jit", 1), ("pmap", 4), ("jit", 4)][: 3 if number == 4 else 2]:
        devices = Devices(parallel, jax.devices()[:count])
        step, state = devices.compile_step(stage), devices.replicate(toy_state(method, stage, 0))
        for seed in range(3):
            batch = devices.split(padded(toy_batch(seed), devices))
            state, metrics = step(state, batch, devices.replicate(KEY))
        for leaf in jax.tree.leaves(state):
            copies = [np.asarray(shard.data) for shard in leaf.addressable_shards]
            assert len(copies) == count
            assert all(np.array_equal(copy, copies[0]) for copy in copies)
        results.append(on_host((state, metrics)))
    for result in results[1:]:
        assert_close(result, results[0], 1e-4)


def test_a_batch_with_no_valid_image_stays_finite_and_remembers_nothing():
    method, devices = toy_fopro(), Devices("jit", jax.devices()[:1])
    stage = method.stages()[3]
    state, batch = toy_state(method, stage, 0), toy_batch(0).replace(valid=np.zeros(BATCH, bool))
    step = devices.compile_step(stage)
    after, metrics = on_host(step(devices.replicate(state), devices.split(batch), KEY))
    assert metrics["loss"] == 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))
    assert_close(after.memory.queue, state.memory.queue, 0)
    assert_close(after.memory.prototypes.vectors, state.memory.prototypes.vectors, 1e-6)
    assert_close(after.batch_stats, state.batch_stats, 0)


def test_prototypes_start_from_the_shots_or_else_from_a_few_web_images():
    method = toy_fopro(**{"fopro.web_anchors": 2})
    roster = method.roster
    roster.trusted[-1] = False  # Class 2 now has no shot.
    embeddings, asked = np.random.default_rng(0).normal(size=(len(roster), 4)), []

    def survey(measure, state, rows):
        asked.extend(rows)
        return embeddings[rows], np.ones(len(rows), bool)

    state = method.anchor_prototypes(toy_state(method, method.stages()[0], 0), survey)
    rows = np.array(asked)
    assert rows[:2].tolist() == [30, 31]
    assert roster.labels[rows[2:]].tolist() == [2, 2]
    means = np.stack([embeddings[30], embeddings[31], embeddings[rows[2:]].mean(0)])
    assert_close(
        state.memory.prototypes.vectors, means / np.linalg.norm(means, axis=1)[:, None], 1e-5
    )
