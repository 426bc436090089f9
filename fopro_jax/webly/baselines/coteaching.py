"""Co-teaching (Han et al., 2018): each network learns from the images its peer finds easiest."""

import jax.numpy as jnp
from jax import Array

from fopro_jax.webly.baselines.peers import Peers


def peers_picks(cross_entropy: Array, candidates: Array, drop_rate: Array) -> Array:
    """For each network, the 1 - `drop_rate` of the candidates with the other's lowest losses.

    cross_entropy [B, 2], candidates bool[B] -> bool[B, 2].
    """
    others = jnp.where(candidates[:, None], cross_entropy[:, ::-1], jnp.inf)
    ranks = jnp.argsort(jnp.argsort(others, axis=0), axis=0)
    # The margin keeps a product such as 0.65 * 20 from rounding down to 12.
    return ranks < jnp.floor((1 - drop_rate) * jnp.sum(candidates) + 1e-3)


class CoTeaching(Peers):
    def select(self, step: Array, cross_entropy: Array, agree: Array, valid: Array) -> Array:
        settings = self.config.baselines.coteaching
        drop_rate = settings.drop_rate * self.ramp(step, settings.warm_up)
        return peers_picks(cross_entropy, valid, drop_rate)
