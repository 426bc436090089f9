import collections

import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.webly import memory
from fopro_jax.webly.optimizers import create_optimizer


@pytest.mark.parametrize("length", [3, 7, 20])
def test_the_queue_holds_the_latest_keys_whatever_the_batch_size(length):
    rng, latest = np.random.default_rng(length), collections.deque([0.0] * length, length)
    queue = memory.Queue(memory.jnp.zeros((length, 1)), memory.jnp.int32(0))
    for _ in range(6):
        keys, mask = rng.random((8, 1), np.float32), rng.random(8) < 0.7
        queue = memory.enqueue(queue, keys, mask)
        latest.extend(keys[mask, 0])
        assert np.roll(queue.keys[:, 0], -queue.head).tolist() == list(latest)


def test_an_empty_class_keeps_its_temperature_and_a_tight_one_meets_the_floor():
    prototypes = memory.Prototypes.create(2, 2, 0.1).replace(vectors=memory.jnp.eye(2))
    keys, labels = np.array([[1.0, 0.0]]), np.array([0])
    after = memory.track_temperatures(prototypes, keys, labels, np.array([True]), 10.0, np.True_)
    assert after.temperatures.tolist() == pytest.approx([memory.MIN_TEMPERATURE, 0.1])


def test_the_rate_warms_up_then_follows_a_cosine_and_the_encoder_thaws_late():
    changes = {"name": "sgd", "learning_rate": 1, "weight_decay": 0, "frozen_epochs": 1.5}
    settings = load_config("default", {f"optimizer.{k}": v for k, v in changes.items()}).optimizer
    params = {"encoder": np.ones(1, np.float32), "classifier": np.ones(1, np.float32)}
    for step, rate in [(0, 0.25), (3, 1.0), (5, (1 + np.cos(np.pi / 8)) / 2), (8, 0.5)]:
        optimizer = create_optimizer(settings, epoch_steps=4, total_steps=12, first_step=step)
        updates, _ = optimizer.update(params, optimizer.init(params), params)
        assert updates["classifier"][0] == pytest.approx(-rate)
        assert updates["encoder"][0] == pytest.approx(-0.1 * rate * (step >= 6))
