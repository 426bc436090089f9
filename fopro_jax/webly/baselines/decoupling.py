"""Decoupling (Malach and Shalev-Shwartz, 2017): two networks learn only where they disagree."""

import jax.numpy as jnp
from jax import Array

from fopro_jax.webly.baselines.peers import Peers


class Decoupling(Peers):
    def select(self, step: Array, cross_entropy: Array, agree: Array, valid: Array) -> Array:
        warm_steps, _ = self.split_steps(self.config.baselines.decoupling.warm_up)
        chosen = valid & (~agree | (step < warm_steps))
        return jnp.stack([chosen, chosen], axis=1)
