"""Exact t-SNE (van der Maaten and Hinton, 2008), for up to a few thousand points.

Compiled, it maps a thousand points in less time than scikit-learn takes to import.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_STEPS, _EXAGGERATED_STEPS, _EXAGGERATION = 100, 30, 8.0


def affinities(points: Array, perplexity: float) -> Array:
    """The joint probabilities P, with each row's width found by bisection. [N, d] -> [N, N]."""
    lengths, itself = jnp.sum(points**2, axis=1), jnp.eye(len(points), dtype=bool)
    distances = lengths[:, None] + lengths - 2 * points @ points.T
    distances /= distances.mean() + 1e-12
    # From each point's nearest, so that no row's sum can underflow.
    distances = jnp.where(itself, 1e9, distances)
    distances -= distances.min(axis=1, keepdims=True)

    def bisect(step: int, precision: Array) -> Array:
        weights = jnp.exp(-precision * distances)
        total = weights.sum(axis=1, keepdims=True)
        entropy = jnp.log(total) + precision * (weights * distances).sum(1, keepdims=True) / total
        return precision * jnp.exp(jnp.sign(entropy - np.log(perplexity)) * 4 * 0.5**step)

    start = np.full((len(points), 1), np.exp(2), np.float32)
    rows = jnp.exp(-jax.lax.fori_loop(0, 14, bisect, start) * distances)
    rows /= rows.sum(axis=1, keepdims=True)
    return (rows + rows.T) / (2 * len(points))


@jax.jit
def tsne(points: Array) -> Array:
    """[N, d] -> [N, 2]."""
    count = len(points)
    joint = affinities(points, min(30, max(count / 4, 1)))

    def descend(step: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        places, velocity, gains = carry
        x, y = places
        kernel = 1 / (1 + (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2)
        exaggeration = jnp.where(step < _EXAGGERATED_STEPS, _EXAGGERATION, 1)
        pull = (exaggeration * joint - kernel / (kernel.sum() - count)) * kernel
        sums = jnp.stack([x, y, jnp.ones(count)]) @ pull  # `pull` is symmetric.
        gradient = sums[2] * places - sums[:2]
        # A coordinate that keeps its direction takes ever longer steps, as in the paper.
        gains = jnp.where(gradient * velocity < 0, gains + 0.2, gains * 0.8)
        velocity = 0.8 * velocity - 2 * count / exaggeration * gains * gradient
        return places + velocity, velocity, gains

    start = np.random.default_rng(0).normal(0, 1e-2, (2, count)).astype(np.float32)
    at_rest = start, np.zeros_like(start), np.ones_like(start)
    return jax.lax.fori_loop(0, _STEPS, descend, at_rest)[0].T
