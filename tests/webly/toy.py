"""A one-layer encoder and random batches: the real methods, at sizes that compile at once."""

import flax.linen as nn
import jax
import numpy as np

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Block, Encoder
from fopro_jax.encoders.layers import conv_bn, pooled
from fopro_jax.precision import compute_dtype
from fopro_jax.training.devices import on_host
from fopro_jax.training.loop import start_optimizer
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.fopro import FoPro
from fopro_jax.webly.state import Batch

BATCH, CLASSES, WIDTH, GROUP = 22, 3, 6, 11
SETTINGS = {
    "batch_size": BATCH,
    "min_epoch_steps": 3,
    "fopro.embedding_width": 4,
    "fopro.hidden_width": 5,
    "fopro.queue_length": 30,
    "fopro.encoder_momentum": 0.9,
    "fopro.prototype_momentum": 0.8,
    "fopro.sigma": 0.5,
    "fopro.gamma": 0.55,
}


class OneLayer(Encoder):
    @nn.nowrap
    def blocks(self):
        return pooled([Block(lambda x, groups: nn.tanh(conv_bn(x, groups, "", WIDTH, 1)))])


def toy_fopro(ops=(), **changes):
    config = load_config("default", SETTINGS | changes)
    roster = Roster.create(np.arange(30) % CLASSES, np.arange(CLASSES), CLASSES)
    roster.class_weights[:] = [0.5, 1.0, 2.0]
    encoder = OneLayer(dtype=compute_dtype(config.precision))
    backbone = Backbone(
        encoder=encoder, start=0, width=WIDTH, batch_size=BATCH, group_size=GROUP, strong_ops=ops
    )
    return FoPro(config, backbone, roster)


def toy_state(method, stage, seed):
    """A state in which nothing is at its start, so that no term is hidden by a zero."""
    rng = np.random.default_rng(seed)

    def init():
        encoder = OneLayer().init(jax.random.key(0), np.zeros((1, 2, 2, 3), np.float32))
        return start_optimizer(stage, method.init(jax.random.key(0), encoder))

    def draw(path, leaf):
        name, values = jax.tree_util.keystr(path), rng.normal(size=leaf.shape)
        if "opt_state" in name:
            values = 0 * values
        elif leaf.dtype == np.int32:
            values = np.array(20 if "head" in name else 2)
        elif name.endswith(("var']", "counts", "distance_sums")):
            values = rng.uniform(1, 2, leaf.shape)
        elif name.endswith("temperatures"):
            values = rng.uniform(0.2, 0.5, leaf.shape)
        elif name.endswith(("vectors", "keys")):
            values /= np.linalg.norm(values, axis=-1, keepdims=True)
        return np.asarray(values, leaf.dtype)

    return on_host(jax.tree_util.tree_map_with_path(draw, jax.eval_shape(init)))


def toy_batch(seed):
    rng, places = np.random.default_rng(seed), np.arange(BATCH)
    weak, strong = rng.integers(256, size=(2, BATCH, 2, 2, 3), dtype=np.uint8)
    return Batch(
        weak=weak,
        strong=strong,
        rows=places.astype(np.int32),
        labels=rng.integers(CLASSES, size=BATCH, dtype=np.int32),
        trusted=places % 7 == 0,
        verified=(places % 7 == 0) | (places == 1),
        valid=places != 5,
    )
