import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Block, Encoder
from fopro_jax.encoders.layers import pooled
from fopro_jax.errors import FoproError
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.loop import start_optimizer
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.meta_baseline import MetaBaseline
from fopro_jax.webly.state import Batch

LABELS = np.repeat(np.arange(4), [9, 9, 9, 3])


class Linear(Encoder):
    @nn.nowrap
    def blocks(self):
        return pooled([Block(lambda x, groups: x), Block(lambda x, groups: nn.Dense(4)(x))])


def create(batch_size=12):
    settings = {"epochs": (1, 0, 0, 1), "episodic.ways": 3, "episodic.shots": 2}
    config = load_config("mini_imagenet", settings | {"batch_size": batch_size})
    backbone = Backbone(encoder=Linear(), start=1, width=4, batch_size=12, group_size=12)
    return MetaBaseline(config, backbone, Roster.create(LABELS, LABELS[:0], 4))


def test_batches_become_episodes_and_repeat_no_image():
    method = create()
    batches = [method.sampler.rows(method.plain_steps + step) for step in range(10)]
    for rows in batches:
        classes = [set(LABELS[column[column >= 0]]) for column in rows.reshape(4, 3).T]
        assert [len(own) for own in classes] == [1] * 3
        assert len(set.union(*classes)) == 3
        assert len(set(rows[rows >= 0])) == np.sum(rows >= 0)
    assert np.min(batches) < 0 <= method.sampler.rows(method.plain_steps - 1).min()
    with pytest.raises(FoproError, match="batch_size of 9 or more"):
        create(batch_size=8)


def test_a_step_on_all_devices_descends_the_episode_loss():
    method, devices, key = create(), Devices(), jax.random.PRNGKey(0)
    stage, x = method.stages()[1], np.random.default_rng(0).standard_normal((12, 5), np.float32)
    dense = {"kernel": x[:5, :4], "bias": x[6, :4]}
    encoder = {"params": {"block_01": {"Dense_0": dense}}, "batch_stats": {}}
    state = jax.jit(lambda: start_optimizer(stage, method.init(key, encoder)))()
    places = np.arange(12)
    valid = ~np.isin(places, [1, 8])  # One shot and one query are unreadable.
    batch = Batch(x[:, None, None], None, places, places, ~valid, ~valid, valid)
    step = devices.compile_step(stage)
    state, metrics = on_host(
        step(devices.replicate(state), devices.split(batch), devices.replicate(key))
    )

    def loss(kernel):
        features = x @ kernel + dense["bias"]
        means = (features * valid[:, None])[:6].reshape(2, 3, 4).sum(0)
        logits = 10 * optax.cosine_similarity(features[6:, None], means[None])
        each = optax.softmax_cross_entropy_with_integer_labels(logits, places[6:] % 3)
        return each.mean(where=valid[6:])

    value, gradient = jax.jit(jax.value_and_grad(loss))(dense["kernel"])
    moved = dense["kernel"] - state.params["encoder"]["block_01"]["Dense_0"]["kernel"]
    assert metrics["loss"] == pytest.approx(float(value), rel=1e-4)
    np.testing.assert_allclose(moved / 1e-3, gradient + 5e-4 * dense["kernel"], atol=1e-3)
