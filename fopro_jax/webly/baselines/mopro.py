"""MoPro (Li et al., 2021): momentum prototypes correct the labels, with no help from shots.

It reads its widths, momenta, temperature and beta from the config's `fopro` section.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.lax import stop_gradient

from fopro_jax.data.roster import Judgement
from fopro_jax.encoders.base import Variables
from fopro_jax.vectors import unit
from fopro_jax.webly import correction, heads, losses, memory
from fopro_jax.webly.baselines.vanilla import Vanilla
from fopro_jax.webly.collective import descend, gather, mean_share
from fopro_jax.webly.method import Stage, Survey
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

_FOLLOWED = ("encoder", "projector")


class Memory(struct.PyTreeNode):
    momentum_params: Params  # Of the encoder and, unlike FoPro's, of the projector.
    queue: memory.Queue
    prototypes: Array  # [C, E]


class MoPro(Vanilla):
    trains = ("encoder", "classifier", "projector")

    @functools.cached_property
    def projector(self) -> heads.Perceptron:
        settings = self.config.fopro
        return heads.Perceptron((settings.hidden_width, settings.embedding_width))

    def init(self, key: Array, encoder: Variables) -> TrainState:
        settings, classes, keys = self.config.fopro, self.roster.classes, jax.random.split(key, 3)
        state = super().init(keys[0], encoder)
        params = state.params | {
            "classifier": state.params["classifier"] | {"bias": jnp.zeros(classes)},
            "projector": self.projector.init(keys[1], jnp.zeros(self.backbone.width))["params"],
        }
        remembered = Memory(
            momentum_params={name: params[name] for name in _FOLLOWED},
            queue=memory.Queue.create(keys[2], settings.queue_length, settings.embedding_width),
            prototypes=jnp.zeros((classes, settings.embedding_width)),
        )
        return state.replace(params=params, memory=remembered)

    def stages(self) -> list[Stage]:
        return [dataclasses.replace(self.stage("training", self.total_steps), strong_view=True)]

    def embed(self, params: Params, features: Array) -> Array:
        projected = self.projector.apply({"params": params["projector"]}, features)
        return unit(jnp.asarray(projected))

    def correct(self, logits: Array, similarities: Array, batch: Batch) -> tuple[Array, Array]:
        """The labels to use, [B], and the scores behind them, [B, C]."""
        settings, threshold = self.config.fopro, self.config.baselines.mopro.threshold
        scores = correction.class_scores(logits, similarities, settings.temperature, settings.beta)
        return correction.correct_labels(batch.labels, scores, batch.verified, threshold), scores

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        settings, backbone, past = self.config.fopro, self.backbone, state.memory
        view_key, shuffle_key = jax.random.split(key)
        stats, view = state.batch_stats["encoder"], backbone.weak_view(batch, view_key)
        online = {name: state.params[name] for name in _FOLLOWED}
        followed = memory.follow(past.momentum_params, online, settings.encoder_momentum)
        strong, shuffled = (
            backbone.strong_view(batch, view_key),
            backbone.groups(batch, shuffle_key),
        )
        keys = self.embed(followed, backbone.train(followed["encoder"], stats, strong, shuffled)[0])
        is_cleaning = state.step >= self.split_steps(self.config.baselines.mopro.warm_up)[0]

        def loss_share(params: Params) -> tuple[Array, tuple]:
            features, moved = backbone.train(params["encoder"], stats, view, backbone.groups(batch))
            logits = heads.linear(params["classifier"], features)
            embeddings = self.embed(params, features)
            similarities = embeddings @ past.prototypes.T
            corrected, _ = self.correct(*stop_gradient((logits, similarities)), batch)
            corrected = jnp.where(is_cleaning, corrected, batch.labels)
            labels, kept = jnp.maximum(corrected, 0), batch.valid & (corrected >= 0)
            prototypical = losses.cross_entropy(similarities / settings.temperature, labels)
            instance = losses.instance_contrast(
                embeddings, keys, past.queue.keys, settings.temperature
            )
            terms = {
                "classification": mean_share(
                    losses.cross_entropy(logits, labels), kept * self.class_weights(labels)
                ),
                # The prototypes start at zero, and get an epoch to form.
                "prototype": mean_share(prototypical, kept & (state.step >= self.epoch_steps)),
                "instance": mean_share(instance, batch.valid),
            }
            loss = jnp.asarray(sum(terms.values()))
            return loss, (moved, embeddings, labels, kept, terms | {"loss": loss})

        state, (moved, embeddings, labels, kept, metrics) = descend(
            state, stage.optimizer, stage.trains, loss_share
        )
        remembered = Memory(
            momentum_params=followed,
            queue=memory.enqueue(past.queue, *gather((keys, batch.valid))),
            prototypes=memory.move_prototypes(
                past.prototypes, *gather((embeddings, labels, kept)), settings.prototype_momentum
            ),
        )
        metrics["dropped"] = mean_share(~kept, batch.valid)
        metrics["relabelled"] = mean_share(kept & (labels != batch.labels), batch.valid)
        return state.replace(batch_stats={"encoder": moved}, memory=remembered), metrics

    def judge(self, state: TrainState, survey: Survey) -> Judgement:
        def measure(state: TrainState, batch: Batch) -> tuple[Array, Array, Array]:
            features = self.features(state, batch)
            similarities = self.embed(state.params, features) @ state.memory.prototypes.T
            logits = heads.linear(state.params["classifier"], features)
            labels, scores = self.correct(logits, similarities, batch)
            return labels, correction.at_label(scores, batch.labels), scores.argmax(-1)

        (labels, scores, likeliest), readable = survey(measure, state)
        return Judgement(labels, scores, likeliest, np.zeros_like(readable), readable)
