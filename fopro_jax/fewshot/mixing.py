"""AFR's classifier trained on the support set alone, plain or with a mixing regulariser.

A regulariser maps (key, features [n, d], label distributions [n, ways]) to new ones of the same
shapes. It is drawn afresh at every step.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fopro_jax.fewshot import head
from fopro_jax.fewshot.episodes import Episode

Batch: TypeAlias = tuple[jax.Array, jax.Array]
Regulariser: TypeAlias = Callable[[jax.Array, jax.Array, jax.Array], Batch]


def unchanged(key: jax.Array, features: jax.Array, targets: jax.Array) -> Batch:
    return features, targets


def mixup(key: jax.Array, features: jax.Array, targets: jax.Array) -> Batch:
    """Blends each sample and its label with another's, by a uniform share (Beta(1, 1))."""
    partner, share, _ = _draw(key, len(features))
    return _blend(features, partner, share), _blend(targets, partner, share)


def cutmix(key: jax.Array, features: jax.Array, targets: jax.Array) -> Batch:
    """Takes a run of channels from another sample, and its label in proportion."""
    partner, share, start = _draw(key, len(features))
    mask = _channel_run(start, share, features.shape[1])
    return _blend(features, partner, mask), _blend(targets, partner, mask.mean(1, keepdims=True))


def cutout(key: jax.Array, features: jax.Array, targets: jax.Array, share: float) -> Batch:
    """Zeroes a run of channels."""
    _, _, start = _draw(key, len(features))
    return features * (1 - _channel_run(start, share, features.shape[1])), targets


def classify(
    episode: Episode, key: jax.Array, settings: ConfigDict, regulariser: Regulariser
) -> jax.Array:
    """`settings` is the `head` section of the few-shot config."""
    ways, _, d = episode.support.shape
    examples = head.flatten_classes(episode.support)

    def loss(weights: head.Linear, step: jax.Array) -> jax.Array:
        features, targets = regulariser(jax.random.fold_in(key, step), *examples)
        return head.cross_entropy(head.logits(weights, features, settings), targets)

    weights = head.minimise(
        loss,
        head.initialise(key, head.linear(d, ways)),
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        weight_decay=settings.weight_decay,
    )
    return head.logits(weights, episode.queries, settings)


def _draw(key: jax.Array, count: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For each sample, the index of another [n] and two uniform numbers [n, 1]."""
    offset, share, start = jax.random.uniform(key, (3, count))
    partner = (jnp.arange(count) + 1 + (offset * (count - 1)).astype(int)) % count
    return partner, share[:, None], start[:, None]


def _channel_run(start: jax.Array, share: jax.Array | float, d: int) -> jax.Array:
    """Masks [n, d] that are one on a run of channels, which may wrap around."""
    return ((jnp.arange(d) / d - start) % 1 < share).astype(jnp.float32)


def _blend(rows: jax.Array, partner: jax.Array, share: jax.Array) -> jax.Array:
    return rows + share * (rows[partner] - rows)
