"""Plain training: cross-entropy on the given labels. The other baselines build on it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from ml_collections import ConfigDict

from fopro_jax.data.roster import Roster
from fopro_jax.webly import heads, losses
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.collective import descend, mean_share
from fopro_jax.webly.method import Method, Stage, Survey
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState

WARM_UP = "warm-up"


class Vanilla(Method):
    trains: tuple[str, ...] = ("encoder", "classifier")

    def __init__(self, config: ConfigDict, backbone: Backbone, roster: Roster) -> None:
        self.shots_have_quota = config.baselines.shot_quota
        super().__init__(config, backbone, roster)

    def stages(self) -> list[Stage]:
        return [self.stage("training", self.total_steps)]

    def stage(
        self,
        name: str,
        steps: int,
        optimizer: optax.GradientTransformation | None = None,
        prepare: Callable[[TrainState, Survey], TrainState] | None = None,
    ) -> Stage:
        """A stage of `update`. Without an optimiser, it gets a whole schedule of its own."""
        return Stage(
            name=name,
            steps=steps,
            trains=self.trains,
            optimizer=optimizer or self.optimizer(steps),
            update=self.update,
            prepare=prepare,
        )

    def split_steps(self, share: float) -> tuple[int, int]:
        """The steps in the first `share` of training, and those after it."""
        first = round(share * self.total_steps)
        return first, self.total_steps - first

    def weigh(
        self, stage: Stage, state: TrainState, batch: Batch, cross_entropy: Array
    ) -> tuple[Array, Any]:
        """How much each image counts, [B], and the method's memory after this batch."""
        return jnp.ones_like(cross_entropy), state.memory

    def counted(self, batch: Batch, weights: Array) -> Array:
        """`weights` with the class weights. No baseline may doubt a verified label."""
        weights = jnp.where(batch.verified, 1.0, weights)
        return weights * batch.valid * self.class_weights(batch.labels)

    def forward(
        self, params: Params, state: TrainState, batch: Batch, view: Array, network: str = ""
    ) -> tuple[Array, Params]:
        """Logits [B, C] and new batch statistics, from the parts whose names start as `network`."""
        encoder = f"{network}encoder"
        features, stats = self.backbone.train(
            params[encoder], state.batch_stats[encoder], view, self.backbone.groups(batch)
        )
        return heads.linear(params[f"{network}classifier"], features), {encoder: stats}

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        view = self.backbone.weak_view(batch, key)

        def loss_share(params: Params) -> tuple[Array, tuple[Params, Any, Metrics]]:
            logits, stats = self.forward(params, state, batch, view)
            each = losses.cross_entropy(logits, batch.labels)
            weights, memory = self.weigh(stage, state, batch, stop_gradient(each))
            loss = mean_share(each, self.counted(batch, weights))
            metrics = {
                "loss": loss,
                "label_agreement": mean_share(logits.argmax(-1) == batch.labels, batch.valid),
                "weight": mean_share(weights, batch.valid),
            }
            return loss, (stats, memory, metrics)

        state, (stats, memory, metrics) = descend(state, stage.optimizer, stage.trains, loss_share)
        return state.replace(batch_stats=stats, memory=memory), metrics
