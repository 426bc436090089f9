"""SCC (Yang et al., 2020): a first model's confidence blends each label with its own scores.

The first model trains with mixup, which keeps it from being sure of wrong labels.
"""

import math

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.webly import heads
from fopro_jax.webly.baselines.vanilla import WARM_UP, Vanilla
from fopro_jax.webly.collective import AXIS, descend, mean_share, positions
from fopro_jax.webly.correction import at_label
from fopro_jax.webly.method import Stage, Survey
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

# All of WebVision's scores would take 10 GB on each device. The rest count as 0.
STORED_SCORES = 10


class SelfLabels(struct.PyTreeNode):
    """The first model's view of N images."""

    scores: Array  # [N, S], the highest sigmoid outputs.
    classes: Array  # [N, S], whose they are.
    confidence: Array  # [N], the square of the given label's score.

    def targets(self, rows: Array, given: Array) -> Array:
        """rows [B], given one-hot labels [B, C] -> [B, C]."""
        own = jnp.put_along_axis(
            jnp.zeros_like(given), self.classes[rows], self.scores[rows], axis=-1, inplace=False
        )
        confidence = self.confidence[rows, None]
        return confidence * given + (1 - confidence) * own


def mixup(view: Array, targets: Array, valid: Array, share: Array) -> tuple[Array, Array]:
    """Keeps `share` of each image and target, and takes the rest from the one before it.

    Batches are shuffled, so that neighbour is a random image, and only one image per device
    has to travel. view [B, ...], targets [B, C], valid [B].
    """
    devices = jax.lax.axis_size(AXIS)
    ring = [(device, (device + 1) % devices) for device in range(devices)]

    def previous(rows: Array) -> Array:
        return jnp.concatenate([jax.lax.ppermute(rows[-1:], AXIS, ring), rows[:-1]])

    taken = (1 - share) * previous(valid.astype(jnp.float32)) * (positions(len(valid)) > 0)

    def mix(rows: Array) -> Array:
        weight = jnp.expand_dims(taken, range(1, rows.ndim)).astype(rows.dtype)
        return rows + weight * (previous(rows) - rows)

    return mix(view), mix(targets)


class SCC(Vanilla):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        state, classes = super().init(key, encoder), self.roster.classes
        shape = (len(self.roster), min(STORED_SCORES, classes))
        # Each sigmoid starts near its class's share of the images.
        classifier = state.params["classifier"] | {"bias": jnp.zeros(classes) - math.log(classes)}
        return state.replace(
            params=state.params | {"classifier": classifier},
            memory=SelfLabels(jnp.zeros(shape), jnp.zeros(shape, jnp.int32), jnp.ones(shape[0])),
        )

    def stages(self) -> list[Stage]:
        first, second = self.split_steps(self.config.baselines.scc.warm_up)
        half_rate = optax.chain(self.optimizer(second), optax.scale(0.5))
        return [
            self.stage(WARM_UP, first),
            self.stage("fine-tuning", second, half_rate, self.label_images),
        ]

    def label_images(self, state: TrainState, survey: Survey) -> TrainState:
        def measure(state: TrainState, batch: Batch) -> SelfLabels:
            logits = heads.linear(state.params["classifier"], self.features(state, batch))
            scores = jax.nn.sigmoid(logits)
            confidence = jnp.where(batch.verified, 1.0, at_label(scores, batch.labels) ** 2)
            highest, classes = jax.lax.top_k(scores, state.memory.scores.shape[1])
            return SelfLabels(highest, classes, confidence)

        return state.replace(memory=survey(measure, state)[0])

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        view_key, mixup_key = jax.random.split(key)
        view = self.backbone.weak_view(batch, view_key)
        targets = jax.nn.one_hot(batch.labels, self.roster.classes)
        if stage.name != WARM_UP:
            targets = state.memory.targets(batch.rows, targets)
        elif alpha := self.config.baselines.scc.mixup:
            share = jax.random.beta(mixup_key, alpha, alpha)
            view, targets = mixup(view, targets, batch.valid, jnp.maximum(share, 1 - share))

        def loss_share(params: Params) -> tuple[Array, tuple[Params, Metrics]]:
            logits, stats = self.forward(params, state, batch, view)
            each = optax.sigmoid_binary_cross_entropy(logits, targets).sum(axis=-1)
            loss = mean_share(each, batch.valid * self.class_weights(batch.labels))
            return loss, (stats, {"loss": loss})

        state, (stats, metrics) = descend(state, stage.optimizer, stage.trains, loss_share)
        return state.replace(batch_stats=stats), metrics
