"""FoPro's losses, one value per image. Equation numbers are the paper's.

Shapes: B images, C classes, D feature channels, E embedding channels, Q queued keys.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array


def cross_entropy(logits: Array, labels: Array) -> Array:
    """Eq 2 and Eq 9. logits [B, C], labels [B] -> [B]."""
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def reconstruction(reconstructed: Array, features: Array) -> Array:
    """Eq 3, first term, as a mean over channels. [B, D], [B, D] -> [B]."""
    return jnp.mean(jnp.square(reconstructed - jax.lax.stop_gradient(features)), axis=-1)


def margin_cross_entropy(
    scores: Array, labels: Array, margins: Array | float, temperatures: Array | float
) -> Array:
    """Cross-entropy after lowering the labelled class's score by a margin.

    Eq 5 on similarities to the prototypes, and Eq 3's second term on the auxiliary classifier.
    scores [B, C], labels [B], margins [B] or scalar, temperatures [C] or scalar -> [B].
    """
    lowered = scores - jnp.expand_dims(margins, -1) * jax.nn.one_hot(labels, scores.shape[-1])
    return cross_entropy(lowered / temperatures, labels)


def instance_contrast(embeddings: Array, keys: Array, queue: Array, temperature: float) -> Array:
    """Eq 6, with the positive pair in the denominator. [B, E], [B, E], [Q, E] -> [B]."""
    scaled = embeddings / temperature
    positive = jnp.sum(scaled * keys, axis=-1)
    # Unit vectors bound every logit, which spares the search for each row's largest.
    bound = 1 / temperature
    total = jnp.exp(positive - bound) + jnp.sum(jnp.exp(scaled @ queue.T - bound), axis=-1)
    return jnp.log(total) + bound - positive


def hybrid_targets(scores: Array, labels: Array, trusted: Array) -> Array:
    """Eq 12's targets: the label, blended with the scores as far as they doubt it.

    scores [B, C] from Eq 10, labels [B], trusted [B] -> [B, C].
    """
    hard = jax.nn.one_hot(labels, scores.shape[-1])
    confidence = jnp.where(trusted, 1.0, jnp.sum(scores * hard, axis=-1))[:, None]
    return confidence * hard + (1 - confidence) * scores


def smoothed_targets(beliefs: Array, smoothing: float, junk_weight: float) -> Array:
    """Junk is taught to favour no class, at a lower weight. beliefs [B, C] -> [B, C]."""
    total, classes = beliefs.sum(axis=-1, keepdims=True), beliefs.shape[-1]
    return (1 - smoothing) * beliefs + (smoothing * total + junk_weight * (1 - total)) / classes
