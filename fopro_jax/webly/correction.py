"""Which web labels to keep, change or drop. Shapes are as in `losses`."""

import jax
import jax.numpy as jnp
from jax import Array

from fopro_jax.data.roster import OUTLIER


def at_label(values: Array, labels: Array) -> Array:
    """values [B, C], labels [B] -> [B]."""
    return jnp.take_along_axis(values, labels[:, None], axis=-1)[:, 0]


def prototype_distance(embeddings: Array, labels: Array, prototypes: Array) -> Array:
    """Eq 8's criterion, as a mean over classes. [B, E], [B], [C, E] -> [B]."""
    return jnp.mean(jnp.abs((embeddings - prototypes[labels]) @ prototypes.T), axis=-1)


def class_scores(logits: Array, similarities: Array, temperatures: Array, beta: float) -> Array:
    """Eq 10, with similarities made a distribution. [B, C], [B, C], [C] -> [B, C]."""
    return beta * jax.nn.softmax(logits) + (1 - beta) * jax.nn.softmax(similarities / temperatures)


def posterior(prior: Array, scores: Array, power: Array) -> Array:
    """A soft Eq 11: q_c is proportional to prior_c (C softmax(scores)_c)^power.

    What a row lacks of 1 is junk, which expects every class alike and so has the factor 1.
    prior [B, C], scores [B, C], power [B] -> [B, C].
    """
    junk = jnp.maximum(1 - prior.sum(axis=-1, keepdims=True), 0)
    ratios = prior.shape[-1] * jax.nn.softmax(scores)
    joint = (prior + 1e-6 * (1 - junk)) * ratios ** power[:, None]
    return joint / (joint.sum(axis=-1, keepdims=True) + junk + 1e-30)


def correct_labels(labels: Array, scores: Array, verified: Array, gamma: float) -> Array:
    """Eq 11. labels [B], scores [B, C], verified [B] -> [B], OUTLIER where dropped.

    `verified` marks the images that are trusted or that the relation module accepts.
    """
    above_chance = at_label(scores, labels) > 1 / scores.shape[-1]
    return jnp.select(
        [verified, jnp.max(scores, axis=-1) > gamma, above_chance],
        [labels, jnp.argmax(scores, axis=-1), labels],
        OUTLIER,
    )
