"""FoPro as published (Qin et al., 2023): its heads, its four stages, their steps and their losses.

docs/papers/fopro.md lists the choices made where the paper and its authors' code differ.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.lax import stop_gradient

from fopro_jax.data.roster import OUTLIER, Judgement, draw_per_class
from fopro_jax.encoders.base import Variables
from fopro_jax.vectors import unit
from fopro_jax.webly import correction, heads, losses, memory
from fopro_jax.webly.collective import descend, gather, mean_share
from fopro_jax.webly.method import Method, Stage, Survey
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

PREPARATION = "preparation"
INCUBATION = "incubation"
ILLUMINATION = "illumination"
VERIFICATION = "verification"
_NETWORK = ("encoder", "classifier", "projector", "reconstructor", "auxiliary")


class Memory(struct.PyTreeNode):
    momentum_encoder: Variables
    queue: memory.Queue
    prototypes: memory.Prototypes


class FoPro(Method):
    shots_have_quota = True

    @functools.cached_property
    def projector(self) -> heads.Perceptron:
        settings = self.config.fopro
        return heads.Perceptron((settings.hidden_width, settings.embedding_width))

    @functools.cached_property
    def reconstructor(self) -> heads.Perceptron:
        return heads.Perceptron((self.config.fopro.hidden_width, self.backbone.width))

    def init(self, key: Array, encoder: Variables) -> TrainState:
        settings, classes = self.config.fopro, self.roster.classes
        width, keys = settings.embedding_width, jax.random.split(key, 6)
        state = super().init(keys[0], encoder)
        params = {
            "projector": self.projector.init(keys[1], jnp.zeros(self.backbone.width))["params"],
            "reconstructor": self.reconstructor.init(keys[2], jnp.zeros(width))["params"],
            "auxiliary": heads.init_linear(keys[3], width, classes),
            "relation": heads.init_relation(keys[4], width),
        }
        remembered = Memory(
            momentum_encoder=encoder,
            queue=memory.Queue.create(keys[5], settings.queue_length, width),
            prototypes=memory.Prototypes.create(classes, width, settings.temperature),
        )
        return state.replace(params=state.params | params, memory=remembered)

    def stages(self) -> list[Stage]:
        first, second, third, fourth = self.stage_steps
        # The network's schedule pauses while the relation module trains alone.
        network_steps = first + second + fourth
        early = self.optimizer(network_steps)
        relation_rate = optax.cosine_decay_schedule(self.config.fopro.relation_rate, max(third, 1))
        return [
            Stage(
                name=PREPARATION, steps=first, trains=_NETWORK, optimizer=early, update=self.update
            ),
            Stage(
                name=INCUBATION,
                steps=second,
                trains=_NETWORK,
                optimizer=early,
                update=self.update,
                strong_view=True,
                prepare=self.anchor_prototypes,
            ),
            Stage(
                name=ILLUMINATION,
                steps=third if self.config.fopro.relation == "learned" else 0,
                trains=("relation",),
                optimizer=optax.adam(relation_rate),
                update=self.update_relation,
            ),
            Stage(
                name=VERIFICATION,
                steps=fourth,
                trains=(*_NETWORK, "relation"),
                optimizer=self.optimizer(network_steps, first + second),
                update=self.update,
                strong_view=True,
            ),
        ]

    def embed(self, params: Params, features: Array) -> Array:
        return unit(jnp.asarray(self.projector.apply({"params": params["projector"]}, features)))

    def relation_scores(self, params: Params, embeddings: Array, prototypes: Array) -> Array:
        """r, as logits over the classes. [B, E], [C, E] -> [B, C]."""
        if self.config.fopro.relation == "cosine":
            return embeddings @ prototypes.T / self.config.fopro.temperature
        return heads.relation(params["relation"], stop_gradient(embeddings), prototypes)

    def anchor_prototypes(self, state: TrainState, survey: Survey) -> TrainState:
        """Eq 4. A class with no shots takes a few of its web images."""
        roster = self.roster
        shots = roster.trusted & roster.included
        has_shots = np.isin(roster.labels, roster.labels[shots])
        candidates = np.flatnonzero(roster.included & ~has_shots)
        most = self.config.fopro.web_anchors
        drawn = candidates[draw_per_class(roster.labels[candidates], most, self.config.seed)]
        rows = np.append(np.flatnonzero(shots), drawn)

        def keys(state: TrainState, batch: Batch) -> Array:
            encoder, view = state.memory.momentum_encoder, self.backbone.plain_view(batch)
            features = self.backbone.infer(encoder["params"], encoder["batch_stats"], view)
            return self.embed(state.params, features)

        embeddings, readable = survey(keys, state, rows)
        labels = jnp.asarray(roster.labels[rows])
        vectors = memory.class_means(embeddings, labels, jnp.asarray(readable), roster.classes)
        prototypes = state.memory.prototypes.replace(vectors=vectors)
        return state.replace(memory=state.memory.replace(prototypes=prototypes))

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        """Trains the network. A stage with a strong view makes keys of it, and remembers them."""
        backbone, (view_key, shuffle_key) = self.backbone, jax.random.split(key)
        online = {"params": state.params["encoder"], "batch_stats": state.batch_stats["encoder"]}
        momentum_encoder = memory.follow(
            state.memory.momentum_encoder, online, self.config.fopro.encoder_momentum
        )
        keys = None
        if stage.strong_view:
            key_features, _ = backbone.train(
                momentum_encoder["params"],
                momentum_encoder["batch_stats"],
                backbone.strong_view(batch, view_key),
                backbone.groups(batch, shuffle_key),
            )
            keys = self.embed(state.params, key_features)
        view, groups = backbone.weak_view(batch, view_key), backbone.groups(batch)

        def loss_share(params: Params) -> tuple[Array, tuple[Params, Array, Metrics]]:
            features, stats = backbone.train(params["encoder"], online["batch_stats"], view, groups)
            terms, labels = self.losses(stage, params, state.memory, features, keys, batch)
            loss = jnp.asarray(sum(terms.values()))
            return loss, (stats, labels, terms | {"loss": loss})

        state, (stats, labels, metrics) = descend(state, stage.optimizer, stage.trains, loss_share)
        remembered = state.memory.replace(momentum_encoder=momentum_encoder)
        if keys is not None:
            remembered = self._remember(stage, remembered, state.step, keys, labels, batch.valid)
        if stage.name == VERIFICATION:
            web, dropped = batch.valid & ~batch.trusted, labels == OUTLIER
            metrics["dropped"] = mean_share(dropped, web)
            metrics["relabelled"] = mean_share(~dropped & (labels != batch.labels), web)
        return state.replace(batch_stats={"encoder": stats}, memory=remembered), metrics

    def update_relation(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        """The step of stage 3: Eq 9 on the images that Eq 8 finds clean. Nothing else moves."""
        view, prototypes = self.backbone.weak_view(batch, key), state.memory.prototypes.vectors
        features = self.backbone.infer(state.params["encoder"], state.batch_stats["encoder"], view)
        embeddings = self.embed(state.params, features)
        clean = self._is_clean(embeddings, prototypes, batch)

        def loss_share(params: Params) -> tuple[Array, Metrics]:
            scores = self.relation_scores(params, embeddings, prototypes)
            loss = mean_share(losses.cross_entropy(scores, batch.labels), clean)
            return loss, {"loss": loss, "relation": loss, "clean": mean_share(clean, batch.valid)}

        return descend(state, stage.optimizer, stage.trains, loss_share)

    def judge(self, state: TrainState, survey: Survey) -> Judgement:
        def measure(state: TrainState, batch: Batch) -> tuple[Array, Array, Array]:
            features, prototypes = self.features(state, batch), state.memory.prototypes
            embeddings = self.embed(state.params, features)
            logits = heads.linear(state.params["classifier"], features)
            scores = self._scores(logits, embeddings @ prototypes.vectors.T, prototypes)
            relations = self.relation_scores(state.params, embeddings, prototypes.vectors)
            labels = self._correct(scores, relations, batch)
            return labels, correction.at_label(scores, batch.labels), jnp.argmax(scores, axis=-1)

        (labels, scores, likeliest), readable = survey(measure, state)
        return Judgement(labels, scores, likeliest, np.zeros_like(readable), readable)

    def _warm_up_losses(self, params: Params, features: Array, batch: Batch) -> Metrics:
        """Eq 2 and 3."""
        logits = heads.linear(params["classifier"], features)
        weights = batch.valid * self.class_weights(batch.labels)
        agreed = correction.at_label(jax.nn.softmax(logits), batch.labels) > self.config.fopro.gamma
        # Reconstruction shapes the projector, but must not reach the encoder.
        detached = self.embed(params, stop_gradient(features))
        return {
            "classification": mean_share(losses.cross_entropy(logits, batch.labels), weights),
            "reconstruction": self._reconstruction(params, detached, features, batch),
            "auxiliary": self._auxiliary(
                params,
                self.embed(params, features),
                batch.labels,
                batch.valid & (batch.verified | agreed),
            ),
        }

    def losses(
        self,
        stage: Stage,
        params: Params,
        past: Memory,
        features: Array,
        keys: Array | None,
        batch: Batch,
    ) -> tuple[Metrics, Array]:
        """Eq 3, 5, 6, 12 and, in stage 4, Eq 9. Stage 1 has no keys, and its own losses."""
        if keys is None:
            return self._warm_up_losses(params, features, batch), batch.labels
        settings, prototypes = self.config.fopro, past.prototypes
        logits, embeddings = (
            heads.linear(params["classifier"], features),
            self.embed(params, features),
        )
        scores = stop_gradient(self._scores(logits, embeddings @ prototypes.vectors.T, prototypes))
        terms = {}
        if stage.name == VERIFICATION:
            relations = self.relation_scores(params, embeddings, prototypes.vectors)
            corrected = self._correct(scores, relations, batch)
            labels = jnp.maximum(corrected, 0)
            kept = clean = batch.valid & (corrected != OUTLIER)
            if settings.relation == "learned":
                terms["relation"] = mean_share(losses.cross_entropy(relations, labels), kept)
        else:
            corrected = labels = batch.labels
            kept, clean = batch.valid, self._is_clean(embeddings, prototypes.vectors, batch)

        hybrid = optax.softmax_cross_entropy(
            logits, losses.hybrid_targets(scores, labels, batch.verified)
        )
        return terms | {
            "classification": mean_share(hybrid, kept * self.class_weights(labels)),
            "reconstruction": self._reconstruction(
                params, stop_gradient(embeddings), features, batch
            ),
            "auxiliary": self._auxiliary(params, embeddings, labels, clean),
            **self._contrastive_losses(past, embeddings, keys, corrected, batch),
        }, corrected

    def _reconstruction(
        self, params: Params, embeddings: Array, features: Array, batch: Batch
    ) -> Array:
        rebuilt = self.reconstructor.apply({"params": params["reconstructor"]}, embeddings)
        return mean_share(losses.reconstruction(jnp.asarray(rebuilt), features), batch.valid)

    def _auxiliary(self, params: Params, embeddings: Array, labels: Array, mask: Array) -> Array:
        settings, scores = self.config.fopro, heads.linear(params["auxiliary"], embeddings)
        each = losses.margin_cross_entropy(scores, labels, settings.margin, settings.temperature)
        return mean_share(each, mask * self.class_weights(labels))

    def _is_clean(self, embeddings: Array, prototypes: Array, batch: Batch) -> Array:
        """Eq 8."""
        distance = correction.prototype_distance(embeddings, batch.labels, prototypes)
        return batch.valid & (batch.verified | (distance <= self.config.fopro.sigma))

    def _scores(self, logits: Array, similarities: Array, prototypes: memory.Prototypes) -> Array:
        beta = self.config.fopro.beta
        return correction.class_scores(logits, similarities, prototypes.temperatures, beta)

    def _correct(self, scores: Array, relations: Array, batch: Batch) -> Array:
        gamma = self.config.fopro.gamma
        accepted = correction.at_label(jax.nn.softmax(relations), batch.labels) > gamma
        return correction.correct_labels(batch.labels, scores, batch.verified | accepted, gamma)

    def _contrastive_losses(
        self, past: Memory, embeddings: Array, keys: Array, corrected: Array, batch: Batch
    ) -> Metrics:
        """Eq 5 on the images that are kept, and Eq 6 on all."""
        settings, prototypes = self.config.fopro, past.prototypes
        prototypical = losses.margin_cross_entropy(
            embeddings @ prototypes.vectors.T,
            jnp.maximum(corrected, 0),
            settings.margin * batch.trusted,
            prototypes.temperatures,
        )
        instance = losses.instance_contrast(embeddings, keys, past.queue.keys, settings.temperature)
        return {
            "prototype": mean_share(prototypical, batch.valid & (corrected != OUTLIER)),
            "instance": mean_share(instance, batch.valid),
        }

    def _remember(
        self, stage: Stage, past: Memory, step: Array, keys: Array, labels: Array, valid: Array
    ) -> Memory:
        """Adds the global batch to the queue, the temperatures and, in stage 4, the prototypes."""
        settings = self.config.fopro
        keys, labels, valid = gather((keys, labels, valid))
        kept, labels = valid & (labels != OUTLIER), jnp.maximum(labels, 0)
        prototypes = memory.track_temperatures(
            past.prototypes, keys, labels, kept, settings.alpha, step % self.epoch_steps == 0
        )
        if stage.name == VERIFICATION:
            vectors = memory.move_prototypes(
                prototypes.vectors, keys, labels, kept, settings.prototype_momentum
            )
            prototypes = prototypes.replace(vectors=vectors)
        return past.replace(queue=memory.enqueue(past.queue, keys, valid), prototypes=prototypes)
