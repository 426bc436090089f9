"""FoPro's memory and its step."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from fopro_jax.data.roster import OUTLIER
from fopro_jax.encoders.base import Variables
from fopro_jax.webly import losses, memory
from fopro_jax.webly.collective import descend, gather, mean_share
from fopro_jax.webly.method import Method, Stage
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

PREPARATION = "preparation"
INCUBATION = "incubation"
ILLUMINATION = "illumination"
VERIFICATION = "verification"


class Memory(struct.PyTreeNode):
    momentum_encoder: Variables
    queue: memory.Queue
    prototypes: memory.Prototypes
    evidence: None = None  # Always None. Stored checkpoints have this place in their tree.


class FoProStep(Method):
    """A subclass adds its heads, its stages, `embed` and `losses`."""

    shots_have_quota = True

    def embed(self, params: Params, features: Array) -> Array:
        """z. [B, D] -> [B, E]."""
        raise NotImplementedError

    def losses(
        self,
        stage: Stage,
        params: Params,
        past: Memory,
        features: Array,
        keys: Array | None,
        batch: Batch,
    ) -> tuple[Metrics, Array]:
        """This device's share of each loss, and the corrected labels [B]."""
        raise NotImplementedError

    def init_memory(self, key: Array, encoder: Variables, width: int) -> Memory:
        settings = self.config.fopro
        return Memory(
            momentum_encoder=encoder,
            queue=memory.Queue.create(key, settings.queue_length, width),
            prototypes=memory.Prototypes.create(self.roster.classes, width, settings.temperature),
        )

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

    def contrastive_losses(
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
