"""Two networks that choose each other's images. The first one is the finished model."""

import jax
import jax.numpy as jnp
from jax import Array

from fopro_jax.encoders.base import Variables, select_blocks
from fopro_jax.webly import losses
from fopro_jax.webly.baselines.vanilla import Vanilla
from fopro_jax.webly.collective import descend, gather, mean_share, positions
from fopro_jax.webly.method import Stage
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState


class Peers(Vanilla):
    trains = ("encoder", "classifier", "peer_encoder", "peer_classifier")

    def select(self, step: Array, cross_entropy: Array, agree: Array, valid: Array) -> Array:
        """The images of the global batch that each network learns from.

        cross_entropy [B, 2], agree [B] (the two predict one class), valid [B] -> bool[B, 2].
        """
        raise NotImplementedError

    def ramp(self, step: Array, share: float) -> Array:
        """Rises from 0 to 1 over the first `share` of training."""
        return jnp.minimum(step / max(share * self.total_steps, 1), 1.0)

    def init(self, key: Array, encoder: Variables) -> TrainState:
        first_key, peer_key, encoder_key = jax.random.split(key, 3)
        state = super().init(first_key, encoder)
        if self.config.encoder.weights == "random" and not self.config.warm_start:
            network, size = self.backbone.encoder, self.config.image_size
            drawn = {"batch_stats": {}, **network.init(encoder_key, jnp.zeros((1, size, size, 3)))}
            encoder = select_blocks(drawn, self.backbone.start, network.num_blocks)
        peer = super().init(peer_key, encoder)
        return state.replace(
            params=state.params | {f"peer_{name}": part for name, part in peer.params.items()},
            batch_stats=state.batch_stats | {"peer_encoder": peer.batch_stats["encoder"]},
        )

    def update(
        self, stage: Stage, state: TrainState, batch: Batch, key: Array
    ) -> tuple[TrainState, Metrics]:
        view = self.backbone.weak_view(batch, key)

        def loss_share(params: Params) -> tuple[Array, tuple[Params, Metrics]]:
            first, stats = self.forward(params, state, batch, view)
            second, peer_stats = self.forward(params, state, batch, view, "peer_")
            each = jnp.stack([losses.cross_entropy(x, batch.labels) for x in (first, second)], 1)
            agree = first.argmax(-1) == second.argmax(-1)
            whole_batch = gather((jax.lax.stop_gradient(each), agree, batch.valid))
            chosen = self.select(state.step, *whole_batch)[positions(len(agree))]
            shares = [mean_share(each[:, n], self.counted(batch, chosen[:, n])) for n in (0, 1)]
            metrics = {
                "loss": shares[0],
                "peer_agreement": mean_share(agree, batch.valid),
                "weight": mean_share(chosen[:, 0], batch.valid),
            }
            return shares[0] + shares[1], (stats | peer_stats, metrics)

        state, (stats, metrics) = descend(state, stage.optimizer, stage.trains, loss_share)
        return state.replace(batch_stats=stats), metrics
