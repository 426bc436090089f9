"""Plain training: cross-entropy on the given labels."""

from jax import Array

from fopro_jax.webly import heads, losses
from fopro_jax.webly.collective import descend, mean_share
from fopro_jax.webly.method import Method, Stage
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState


class Vanilla(Method):
    def stages(self) -> list[Stage]:
        stage = Stage(
            name="training",
            steps=self.total_steps,
            trains=("encoder", "classifier"),
            optimizer=self.optimizer(self.total_steps),
            update=self.update,
        )
        return [stage]

    def weights(self, state: TrainState, batch: Batch, cross_entropy: Array) -> Array:
        """How much each image counts. [B] -> [B]."""
        return self.class_weights(batch.labels)

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        view, groups = self.backbone.weak_view(batch, key), self.backbone.groups(batch)

        def loss_share(params: Params) -> tuple[Array, tuple[Params, Metrics]]:
            features, stats = self.backbone.train(
                params["encoder"], state.batch_stats["encoder"], view, groups
            )
            logits = heads.linear(params["classifier"], features)
            each = losses.cross_entropy(logits, batch.labels)
            loss = mean_share(each, batch.valid * self.weights(state, batch, each))
            agreement = mean_share(logits.argmax(-1) == batch.labels, batch.valid)
            return loss, (stats, {"loss": loss, "label_agreement": agreement})

        state, (stats, metrics) = descend(state, stage.optimizer, stage.trains, loss_share)
        return state.replace(batch_stats=state.batch_stats | {"encoder": stats}), metrics
