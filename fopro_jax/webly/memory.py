"""What FoPro remembers without gradients: the momentum encoder, the key queue, the prototypes.

Shapes are as in `losses`. A mask marks the rows that count, so that every shape is fixed.
"""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.vectors import unit

MIN_TEMPERATURE = 0.01


class Queue(struct.PyTreeNode):
    keys: Array  # [Q, E]
    head: Array  # The row that is overwritten next.

    @classmethod
    def create(cls, key: Array, length: int, width: int) -> "Queue":
        return cls(unit(jax.random.normal(key, (length, width))), jnp.zeros((), jnp.int32))


class Prototypes(struct.PyTreeNode):
    vectors: Array  # [C, E]
    temperatures: Array  # [C]
    distance_sums: Array  # [C], Eq 7's numerator so far in this epoch.
    counts: Array  # [C]

    @classmethod
    def create(cls, classes: int, width: int, temperature: float) -> "Prototypes":
        return cls(
            vectors=jnp.zeros((classes, width)),
            temperatures=jnp.full(classes, temperature, jnp.float32),
            distance_sums=jnp.zeros(classes),
            counts=jnp.zeros(classes),
        )


def follow(average: Variables, online: Variables, momentum: float) -> Variables:
    """Eq 1, on weights and batch statistics alike."""
    # optax.incremental_update rounds differently, so stored runs would not resume exactly.
    return jax.tree.map(lambda old, new: old + (1 - momentum) * (new - old), average, online)


def enqueue(queue: Queue, keys: Array, mask: Array) -> Queue:
    """Overwrites the oldest rows. Any batch size fits any queue. keys [B, E], mask [B]."""
    length = len(queue.keys)
    rank, count = jnp.cumsum(mask) - 1, jnp.sum(mask)
    written = mask & (rank >= count - length)
    rows = jnp.where(written, (queue.head + rank) % length, length)
    return Queue(queue.keys.at[rows].set(keys, mode="drop"), (queue.head + count) % length)


def class_means(embeddings: Array, labels: Array, mask: Array, classes: int) -> Array:
    """Eq 4. [B, E], [B], [B] -> [C, E], zero for a class with no image."""
    return unit(jax.ops.segment_sum(embeddings * mask[:, None], labels, classes))


def move_prototypes(
    vectors: Array, keys: Array, labels: Array, mask: Array, momentum: float
) -> Array:
    """Eq 13 for a whole batch in closed form. [C, E], [B, E], [B], [B] -> [C, E].

    A class's n keys, in batch order, give unit(m^n c + (1 - m) sum_i m^(n - i) key_i).
    """
    classes = len(vectors)
    later = jnp.triu((labels[:, None] == labels) & mask, k=1).sum(axis=-1)
    weights = mask * (1 - momentum) * momentum**later
    counts = jax.ops.segment_sum(mask.astype(jnp.float32), labels, classes)
    pull = jax.ops.segment_sum(weights[:, None] * keys, labels, classes)
    return unit(momentum ** counts[:, None] * vectors + pull)


def pull_prototypes(vectors: Array, keys: Array, beliefs: Array, momentum: float) -> Array:
    """Eq 13 for soft labels: unit(m^n c + (1 - m^n) mean key), where n = sum_i q_ic.

    [C, E], [B, E], [B, C] -> [C, E].
    """
    counts = beliefs.sum(axis=0)[:, None]
    kept = momentum**counts
    return unit(kept * vectors + (1 - kept) * (beliefs.T @ keys) / (counts + 1e-12))


def concentration(distance_sums: Array, counts: Array, alpha: float) -> Array:
    """Eq 7, floored so that Eq 5 stays finite. [C], [C] -> [C]."""
    spread = distance_sums / (jnp.maximum(counts, 1) * jnp.log(counts + alpha))
    return jnp.maximum(spread, MIN_TEMPERATURE)


def track_temperatures(
    prototypes: Prototypes, keys: Array, labels: Array, mask: Array, alpha: float, epoch_ends: Array
) -> Prototypes:
    """Adds a batch to Eq 7's sums. When the epoch ends they become the temperatures."""
    distances = jnp.linalg.norm(keys - prototypes.vectors[labels], axis=-1)
    sums = prototypes.distance_sums.at[labels].add(mask * distances)
    counts = prototypes.counts.at[labels].add(mask.astype(jnp.float32))
    return prototypes.replace(
        temperatures=jnp.where(
            epoch_ends & (counts > 0), concentration(sums, counts, alpha), prototypes.temperatures
        ),
        distance_sums=jnp.where(epoch_ends, 0.0, sums),
        counts=jnp.where(epoch_ends, 0.0, counts),
    )
