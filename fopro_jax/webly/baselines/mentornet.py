"""MentorNet (Jiang et al., 2018): a small learnt network turns each image's loss into a weight."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.webly import heads
from fopro_jax.webly.baselines.vanilla import WARM_UP, Vanilla
from fopro_jax.webly.collective import gather
from fopro_jax.webly.method import Stage, Survey
from fopro_jax.webly.state import Batch, Params, TrainState

_LESSON_SIZE, _FIT_STEPS, _DECAY = 1024, 300, 0.9


class Mentor(nn.Module):
    """Losses [B] and their running percentile -> the logits of the weights, [B].

    As in the authors' code, the LSTM sees one step, and the label and the epoch are held fixed.
    """

    @nn.compact
    def __call__(self, cross_entropy: Array, percentile: Array) -> Array:
        inputs = jnp.stack([cross_entropy, cross_entropy - percentile], axis=-1)
        empty = jnp.zeros((len(inputs), 2))
        lstm = nn.OptimizedLSTMCell(2, recurrent_kernel_init=nn.initializers.zeros)
        (cell, _), _ = lstm((empty, empty), inputs)
        return nn.Dense(1)(nn.tanh(nn.Dense(20)(cell)))[:, 0]


class Memory(struct.PyTreeNode):
    mentor: Params
    percentile: Array  # A moving average of each batch's.


def mentor_weights(mentor: Params, cross_entropy: Array, percentile: Array) -> Array:
    return nn.sigmoid(jnp.asarray(Mentor().apply(mentor, cross_entropy, percentile)))


@jax.jit
def fit_mentor(mentor: Params, lesson: Array, percentile: Array, is_right: Array) -> Params:
    """Teaches the mentor which of the losses in `lesson` come from right labels. [M], [], [M]."""
    optimizer = optax.adam(0.02)

    def loss(mentor: Params) -> Array:
        logits = jnp.asarray(Mentor().apply(mentor, lesson, percentile))
        return optax.sigmoid_binary_cross_entropy(logits, is_right).mean()

    def step(_: int, carry: tuple) -> tuple:
        mentor, opt_state = carry
        updates, opt_state = optimizer.update(jax.grad(loss)(mentor), opt_state)
        return optax.apply_updates(mentor, updates), opt_state

    return jax.lax.fori_loop(0, _FIT_STEPS, step, (mentor, optimizer.init(mentor)))[0]


class MentorNet(Vanilla):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        student_key, mentor_key = jax.random.split(key)
        mentor = dict(Mentor().init(mentor_key, jnp.zeros(1), jnp.zeros(())))
        return super().init(student_key, encoder).replace(memory=Memory(mentor, jnp.zeros(())))

    def stages(self) -> list[Stage]:
        first, rest = self.split_steps(self.config.baselines.mentornet.warm_up)
        optimizer = self.optimizer(self.total_steps)
        return [
            self.stage(WARM_UP, first, optimizer),
            self.stage("first mentor", rest // 2, optimizer, self.teach_mentor),
            self.stage("second mentor", rest - rest // 2, optimizer, self.teach_mentor),
        ]

    def weigh(
        self, stage: Stage, state: TrainState, batch: Batch, cross_entropy: Array
    ) -> tuple[Array, Memory]:
        past, share = state.memory, self.config.baselines.mentornet.percentile
        seen = jnp.nanquantile(gather(jnp.where(batch.valid, cross_entropy, jnp.nan)), share)
        percentile = past.percentile + (1 - _DECAY) * jnp.nan_to_num(seen - past.percentile)
        weights = jnp.ones_like(cross_entropy)
        if stage.name != WARM_UP:
            weights = mentor_weights(past.mentor, cross_entropy, percentile)
        return weights, past.replace(percentile=percentile)

    def teach_mentor(self, state: TrainState, survey: Survey) -> TrainState:
        """The data-driven curriculum: verified images, under their own label and a wrong one.

        With no verified image, the predefined one: a loss under the percentile counts as right.
        """
        roster, rng = self.roster, np.random.default_rng(self.config.seed)
        known = roster.included & roster.verified
        candidates = np.flatnonzero(known if known.any() else roster.included)

        def measure(state: TrainState, batch: Batch) -> Array:
            logits = heads.linear(state.params["classifier"], self.features(state, batch))
            return -jax.nn.log_softmax(logits)

        rows = rng.permutation(candidates)[:_LESSON_SIZE]
        by_class, readable = survey(measure, state, rows)
        drawn = np.resize(np.flatnonzero(readable), _LESSON_SIZE)
        labels, past = roster.labels[rows[drawn]], jax.device_get(state.memory)
        if known.any():
            is_right = rng.random(_LESSON_SIZE) < self.config.baselines.mentornet.percentile
            wrong = (labels + rng.integers(1, roster.classes, _LESSON_SIZE)) % roster.classes
            labels = np.where(is_right, labels, wrong)
        lesson = by_class[drawn, labels]
        if not known.any():
            is_right = lesson < past.percentile
        mentor = fit_mentor(past.mentor, lesson, past.percentile, is_right)
        return state.replace(memory=past.replace(mentor=mentor))
