"""Peer-learning (Sun et al., 2021): every disagreement, and Co-teaching among the agreements."""

from jax import Array

from fopro_jax.webly.baselines.coteaching import peers_picks
from fopro_jax.webly.baselines.peers import Peers


class PeerLearning(Peers):
    def select(self, step: Array, cross_entropy: Array, agree: Array, valid: Array) -> Array:
        settings = self.config.baselines.peer_learning
        drop_rate = settings.drop_rate * self.ramp(step, settings.warm_up)
        return (valid & ~agree)[:, None] | peers_picks(cross_entropy, valid & agree, drop_rate)
