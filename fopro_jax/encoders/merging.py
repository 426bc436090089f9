"""Merges similar tokens, so that a transformer's later layers have fewer to work on.

The idea, and attention in proportion to a token's size, are from Bolya et al. (2023). Here the
tokens that receive the most attention decide which stay.
Shapes: B images, T tokens before and K after, W channels.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from fopro_jax.vectors import unit


class Merged(NamedTuple):
    tokens: jax.Array  # [B, T, W]
    sizes: jax.Array  # float32[B, T], the patches that each token stands for.


def choose_groups(values: jax.Array, attention: jax.Array, count: int) -> jax.Array:
    """bool[B, K, T]: which of `count` groups each token joins.

    Leaving out token i costs attention_i times its cosine distance to the nearest token that has
    more attention. The costliest each lead a group, and the others join the nearest leader.

    Args:
        values: [B, T, W], what each token hands to those that attend to it.
        attention: [B, T], how much each receives.
    """
    directions = unit(values.astype(jnp.float32))
    distances = 1 - directions @ directions.mT
    own, others = attention[:, :, None], attention[:, None]
    is_weightier = (others > own) | ((others == own) & jnp.tri(own.shape[1], k=-1, dtype=bool))
    costs = attention * jnp.min(jnp.where(is_weightier, distances, 2), axis=2)
    leaders = jax.lax.top_k(costs, count)[1][..., None]
    to_leaders = jnp.take_along_axis(distances, leaders, axis=1)
    # Even among equal tokens a leader joins itself, so no group is empty.
    to_leaders = jnp.where(leaders == jnp.arange(values.shape[1]), -1, to_leaders)
    return jnp.argmin(to_leaders, axis=1)[:, None] == jnp.arange(count)[:, None]


def merge(merged: Merged, groups: jax.Array, attention: jax.Array) -> Merged:
    """Each group's mean token, weighted by attention, at the mean length of its tokens."""
    tokens = merged.tokens.astype(jnp.float32)
    weights = groups * (attention[:, None] + 1e-20)
    weights /= weights.sum(axis=2, keepdims=True)
    lengths = weights @ jnp.linalg.norm(tokens, axis=2, keepdims=True)
    means = unit(weights @ tokens) * lengths
    return Merged(means.astype(merged.tokens.dtype), jnp.sum(groups * merged.sizes[:, None], 2))
