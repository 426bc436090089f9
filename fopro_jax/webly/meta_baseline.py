"""Few-shot pretraining: plain classification, then episodes (Meta-Baseline; Chen et al., 2021).

The first three of the config's `epochs` are plain training and the fourth is episodic.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Variables
from fopro_jax.errors import FoproError
from fopro_jax.vectors import unit
from fopro_jax.webly import losses
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.baselines.vanilla import Vanilla
from fopro_jax.webly.collective import descend, gather, mean_share, positions
from fopro_jax.webly.method import Stage
from fopro_jax.webly.sampler import Sampler
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

_NO_IMAGE = -1  # The feed masks such a row, as it does padding.


class Settings(NamedTuple):
    """A config's `episodic` section. A batch is one episode, and queries fill what shots leave."""

    ways: int = 5
    shots: int = 1
    learning_rate: float = 1e-3
    scale: float = 10.0  # Of the cosine, at first. It is learned.


class EpisodeSampler(Sampler):
    """From `first_step` on, place i of a batch holds an image of the episode's class i % ways.

    No image is drawn twice, so a small class leaves some of its places empty.
    """

    def __init__(
        self, roster: Roster, size: int, seed: int, ways: int, first_step: int, **epochs: Any
    ) -> None:
        super().__init__(roster, size, 0.0, seed, **epochs)
        rows = np.flatnonzero(roster.included)
        self._members = [rows[roster.labels[rows] == label] for label in range(roster.classes)]
        self._size, self._seed, self._ways, self._first_step = size, seed, ways, first_step

    def rows(self, step: int) -> np.ndarray:
        if step < self._first_step:
            return super().rows(step)
        rng = np.random.default_rng([self._seed, 3, step])
        rows = np.full(self._size, _NO_IMAGE, np.int32)
        for way, label in enumerate(rng.choice(len(self._members), self._ways, replace=False)):
            places = rows[way :: self._ways]
            drawn = rng.permutation(self._members[label])[: len(places)]
            places[: len(drawn)] = drawn
        return rows


def episode_logits(queries: Array, support: Array, valid: Array, scale: Array) -> Array:
    """Scaled cosines to the class means. [B, D], [K, ways, D], [K, ways] -> [B, ways]."""
    prototypes = jnp.sum(support, axis=0, where=valid[..., None])
    return scale * unit(queries) @ unit(prototypes).T


class MetaBaseline(Vanilla):
    def __init__(self, config: ConfigDict, backbone: Backbone, roster: Roster) -> None:
        super().__init__(config, backbone, roster)
        settings = Settings(**config.get("episodic", {}))
        self.settings = settings = settings._replace(ways=min(settings.ways, roster.classes))
        if settings.ways < 2 or settings.shots < 1:
            raise FoproError("An episode needs episodic.ways of 2 or more, and 1 shot or more.")
        if config.batch_size < (needed := settings.ways * (settings.shots + 1)):
            raise FoproError(f"An episode needs a batch_size of {needed} or more. Raise it.")
        self.plain_steps = sum(self.stage_steps[:3])
        self.sampler = EpisodeSampler(
            roster,
            config.batch_size,
            config.seed,
            settings.ways,
            self.plain_steps,
            epoch_share=config.epoch_share,
            epoch_steps=self.epoch_steps,
        )

    def init(self, key: Array, encoder: Variables) -> TrainState:
        state = super().init(key, encoder)
        scale = {"value": jnp.float32(self.settings.scale)}
        return state.replace(params=state.params | {"scale": scale})

    def stages(self) -> list[Stage]:
        episodic = Stage(
            name="episodes",
            steps=self.stage_steps[3],
            trains=("encoder", "scale"),
            optimizer=optax.chain(
                optax.add_decayed_weights(self.config.optimizer.weight_decay),
                optax.sgd(self.settings.learning_rate, momentum=0.9),
            ),
            update=self.update_on_episode,
        )
        return [self.stage("classification", self.plain_steps), episodic]

    def update_on_episode(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        ways, shots = self.settings.ways, self.settings.shots
        view, places = self.backbone.weak_view(batch, key), positions(len(batch.valid))
        labels, support_valid = places % ways, gather(batch.valid)[: shots * ways].reshape(-1, ways)
        is_query = batch.valid & (places >= shots * ways) & support_valid.any(0)[labels]

        def loss_share(params: Params) -> tuple[Array, Metrics]:
            # The running statistics: those of a batch of a few classes would give the answer away.
            features = self.backbone.infer(params["encoder"], state.batch_stats["encoder"], view)
            support = gather(features)[: shots * ways].reshape(shots, ways, -1)
            logits = episode_logits(features, support, support_valid, params["scale"]["value"])
            loss = mean_share(losses.cross_entropy(logits, labels), is_query)
            accuracy = mean_share(logits.argmax(-1) == labels, is_query)
            return loss, {"loss": loss, "episode_accuracy": accuracy}

        return descend(state, stage.optimizer, stage.trains, loss_share)
