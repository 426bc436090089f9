"""FoPro for a short fine-tune of a pretrained encoder. See docs/reference/finetuning.md.

Shapes: N rows of the roster, k candidate classes for each, B images, C classes, D channels.
"""

import dataclasses
import functools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.lax import stop_gradient
from ml_collections import ConfigDict

from fopro_jax.data.augment import augment, strongest
from fopro_jax.data.roster import Roster, draw_per_class
from fopro_jax.encoders.base import Variables, select_blocks
from fopro_jax.encoders.mixed_precision import mixed_precision
from fopro_jax.vectors import unit, unit_rows
from fopro_jax.webly import correction, heads, invariance, losses, memory
from fopro_jax.webly.backbone import Backbone, image_keys
from fopro_jax.webly.collective import descend, gather, mean_share
from fopro_jax.webly.method import Method, Stage, Survey
from fopro_jax.webly.sampler import Switch
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

logger = logging.getLogger(__name__)

_SURVEYED, _FEWEST_SURVEYED = 192, 8  # Web files that start the prototypes: in all, and of a class.


class Prior(struct.PyTreeNode):
    """What is believed of each row before training. What its shares lack of 1 is junk."""

    candidates: Array | np.ndarray  # int32[N, k]
    shares: Array | np.ndarray  # [N, k]
    features: Array | np.ndarray = struct.field(default=None)  # [N, any], a teacher's.

    def likeliest(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class and its share."""
        at = np.arange(len(self.shares)), np.argmax(self.shares, axis=1)
        return np.asarray(self.candidates)[at], np.asarray(self.shares)[at]

    def of(self, rows: Array, classes: int) -> Array:
        """int[B] -> [B, C]."""
        places = jnp.arange(len(rows))[:, None], self.candidates[rows]
        return jnp.zeros((len(rows), classes)).at[places].add(self.shares[rows])


class Memory(struct.PyTreeNode):
    momentum_encoder: Params  # Of the blocks that train.
    early_encoder: Params  # The same before the held-out rows joined.
    prototypes: Array  # [C, D]
    queue: memory.Queue
    centre: Array  # [D], the mean of the features before training.
    prior: Prior
    is_safe: dict[str, Array]  # By augmentation, whether it keeps the classes' meaning.


class Adaptation(Method):
    """The blocks from `backbone.start` on train, and the `stem` before them does not.

    The rows that are `held_out` join late. Until then they are to the encoder as test photos are.
    """

    shots_have_quota = True

    def __init__(
        self,
        config: ConfigDict,
        backbone: Backbone,
        roster: Roster,
        prior: Prior,
        held_out: np.ndarray,
    ) -> None:
        self.start, self.prior = backbone.start, prior
        # Images are augmented, so the stem's outputs cannot be cached.
        super().__init__(config, dataclasses.replace(backbone, start=0), roster)
        self.early_roster = dataclasses.replace(roster, included=roster.included & ~held_out)
        self.joining_step = round(config.adapt.hold_out_until * self.total_steps)
        early, late = self.sampler_of(self.early_roster), self.sampler_of(roster)
        self.sampler = Switch(early, late, self.joining_step)

    def init(self, key: Array, encoder: Variables) -> TrainState:
        """`encoder` is whole. `anchor` fills in what is zero here."""
        settings, width = self.config.fopro, self.backbone.width
        queue_key, relation_key = jax.random.split(key)
        trained = select_blocks(encoder, self.start, self.backbone.encoder.num_blocks)["params"]
        params = {
            "stem": select_blocks(encoder, 0, self.start)["params"],
            "encoder": trained,
            "classifier": {"vectors": jnp.zeros((self.roster.classes, width))},
        }
        if settings.relation == "learned":
            params["relation"] = heads.init_relation(relation_key, width)
        length = settings.queue_length if self.config.adapt.contrast else 1
        remembered = Memory(
            momentum_encoder=trained,
            early_encoder=trained,
            prototypes=params["classifier"]["vectors"],
            queue=memory.Queue.create(queue_key, length, width),
            centre=jnp.zeros(width),
            prior=jax.tree.map(jnp.zeros_like, self.prior),
            is_safe=dict.fromkeys(self.backbone.weak_ops, jnp.array(False)),
        )
        stats = {"encoder": encoder["batch_stats"]}
        return TrainState(jnp.zeros((), jnp.int32), params, stats, (), remembered)

    def stages(self) -> list[Stage]:
        learns_relation = self.config.fopro.relation == "learned"
        return [
            Stage(
                name="fine-tuning",
                steps=self.total_steps,
                trains=("encoder", "classifier", *["relation"] * learns_relation),
                optimizer=self.optimizer(self.total_steps),
                update=self.update,
                strong_view=bool(self.config.adapt.contrast),
                prepare=self.anchor,
            )
        ]

    def anchor(self, state: TrainState, survey: Survey) -> TrainState:
        """Eq 4, from the shots and a sample of the believed files. It also picks the safe ops."""
        roster, ops, encoder = self.early_roster, self.backbone.weak_ops, self.backbone.encoder
        labels, weights = self.prior.likeliest()
        most = max(_SURVEYED // roster.classes, _FEWEST_SURVEYED)
        drawn = []
        for is_wanted in (roster.web, roster.trusted):
            own = np.flatnonzero(roster.included & is_wanted)
            drawn.append(own[draw_per_class(labels[own], most, self.config.seed)])
        rows = np.concatenate(drawn)

        def measure(state: TrainState, batch: Batch) -> Array:
            views = strongest(batch.weak, ops, encoder.dtype, encoder.pixel_scale)
            encode = functools.partial(self._encode, state, state.params["encoder"])
            return jax.lax.map(encode, views).swapaxes(0, 1)

        features, readable = survey(measure, state, rows)
        labels, weights = labels[rows], weights[rows] * readable
        centre = np.average(features[:, 0], axis=0, weights=readable)
        embeddings = unit_rows(features - centre).astype(np.float32)
        is_safe = invariance.safe_ops(ops, embeddings, labels, weights, roster.classes)
        if unsafe := [op for op in ops if not is_safe[op]]:
            logger.info("Leaving out what could change a class: %s.", ", ".join(unsafe))
        vectors = memory.class_means(embeddings[:, 0], labels, weights, roster.classes)
        remembered = state.memory.replace(
            prototypes=vectors, centre=centre.astype(np.float32), prior=self.prior, is_safe=is_safe
        )
        classifier = self.first_classifier(vectors, embeddings[readable, 0], rows[readable])
        return state.replace(params=state.params | {"classifier": classifier}, memory=remembered)

    def first_classifier(self, vectors: Array, embeddings: np.ndarray, rows: np.ndarray) -> Params:
        """From the prototypes, and the `embeddings` of the `rows` that they came from."""
        return {"vectors": vectors}

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        settings, past = self.config.fopro, state.memory
        view, keys = self._view(past, batch.weak, image_keys(batch, key, 0)), None
        if batch.strong is not None:
            second = self._view(past, batch.strong, image_keys(batch, key, 1))
            keys = unit(self._encode(state, past.momentum_encoder, second) - past.centre)
        prior = past.prior.of(batch.rows, self.roster.classes)

        def loss_share(params: Params) -> tuple[Array, tuple[Array, Array, Metrics]]:
            embeddings = unit(self._encode(state, params["encoder"], view) - past.centre)
            terms, beliefs = self._losses(state, params, embeddings, keys, prior, batch)
            loss = jnp.asarray(sum(terms.values()))
            return loss, (embeddings, beliefs, terms | {"loss": loss})

        state, (embeddings, beliefs, metrics) = descend(
            state, stage.optimizer, stage.trains, loss_share
        )
        is_web = batch.valid & ~batch.verified
        metrics["corrected"] = mean_share(beliefs.argmax(-1) != prior.argmax(-1), is_web)
        keys, beliefs, valid = gather((embeddings if keys is None else keys, beliefs, batch.valid))
        average = memory.follow(
            past.momentum_encoder, state.params["encoder"], settings.encoder_momentum
        )
        is_last_early = state.step == self.joining_step
        remembered = past.replace(
            momentum_encoder=average,
            early_encoder=jax.lax.cond(is_last_early, lambda: average, lambda: past.early_encoder),
            prototypes=memory.pull_prototypes(
                past.prototypes, keys, beliefs * valid[:, None], settings.prototype_momentum
            ),
            queue=memory.enqueue(past.queue, keys, valid),
        )
        return state.replace(memory=remembered), metrics

    def _losses(
        self,
        state: TrainState,
        params: Params,
        embeddings: Array,
        keys: Array | None,
        prior: Array,
        batch: Batch,
    ) -> tuple[Metrics, Array]:
        """The terms of the loss, and the corrected beliefs [B, C]."""
        settings, adapt, past = self.config.fopro, self.config.adapt, state.memory
        logits = embeddings @ unit(params["classifier"]["vectors"]).T / settings.temperature
        similarities = embeddings @ past.prototypes.T
        relations = stop_gradient(similarities) / settings.temperature
        if "relation" in params:
            relations += heads.relation(
                params["relation"], stop_gradient(embeddings), past.prototypes
            )
        scores = settings.beta * logits + (1 - settings.beta) * relations
        # At first the network knows less than the frozen encoders did.
        trust = jnp.minimum(state.step / (adapt.warm_up * self.total_steps + 1e-6), 1)
        power = adapt.correction * trust * ~batch.verified
        beliefs = correction.posterior(prior, stop_gradient(scores), power)
        targets = losses.smoothed_targets(beliefs, adapt.smoothing, adapt.junk_weight)
        weights = batch.valid * self.class_weights(beliefs.argmax(-1))
        each = {"classification": optax.softmax_cross_entropy(logits, targets)}
        if "relation" in params:
            each["relation"] = optax.softmax_cross_entropy(relations, targets)
        if keys is not None:
            labels, margins = beliefs.argmax(-1), settings.margin * batch.trusted
            each["prototype"] = (adapt.contrast * beliefs.max(-1)) * losses.margin_cross_entropy(
                similarities, labels, margins, settings.temperature
            )
            each["instance"] = adapt.contrast * losses.instance_contrast(
                embeddings, keys, past.queue.keys, settings.temperature
            )
        return {name: mean_share(values, weights) for name, values in each.items()}, beliefs

    def _view(self, past: Memory, images: Array, keys: Array) -> Array:
        encoder, ops = self.backbone.encoder, self.backbone.weak_ops
        return augment(keys, images, ops, encoder.dtype, encoder.pixel_scale, past.is_safe)

    def _encode(self, state: TrainState, trained: Params, view: Array) -> Array:
        """[B, D]. Batch norm keeps its pretrained statistics."""
        with mixed_precision(self.config.precision):
            params = state.params["stem"] | trained
            return self.backbone.infer(params, state.batch_stats["encoder"], view)
