"""Logistic regression with distribution calibration (Yang et al., 2021).

`settings` is the `lrdc` section of the few-shot config.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fopro_jax.fewshot import head
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.geometry import class_means, closeness, signed_power


class BaseStatistics(NamedTuple):
    means: jax.Array  # [classes, d]
    residuals: jax.Array  # [images, d], each feature minus its class's mean, sorted by class
    starts: jax.Array  # [classes], where each class begins in `residuals`
    counts: jax.Array  # [classes]


def fit_base(base: BaseClasses, settings: ConfigDict) -> BaseStatistics:
    features = signed_power(base.features, settings.power)
    means = class_means(features, base.labels, base.size)
    counts = jnp.bincount(base.labels, length=base.size)
    residuals = (features - means[base.labels])[jnp.argsort(base.labels)]
    return BaseStatistics(means, residuals, jnp.cumsum(counts) - counts, counts)


def sample_calibrated(
    base: BaseStatistics, shots: jax.Array, key: jax.Array, count: int, settings: ConfigDict
) -> jax.Array:
    """Draws `count` features around each of the shots [n, d], giving [n, count, d].

    Their mean is that of the shot and its nearest base classes. Their covariance is the mean of
    those classes' covariances, plus `spread` in every entry. Drawing the classes' own residuals
    gives that covariance with no d x d factorisation for each shot.
    """
    neighbours = min(settings.neighbours, len(base.means))
    nearest = jax.lax.top_k(closeness(shots, base.means), neighbours)[1]
    means = (base.means[nearest].sum(1) + shots) / (neighbours + 1)
    donors = nearest[:, jnp.arange(count) % neighbours]
    row_key, spread_key = jax.random.split(key)
    rows = base.starts[donors] + jax.random.randint(row_key, donors.shape, 0, base.counts[donors])
    spread = settings.spread**0.5 * jax.random.normal(spread_key, (*donors.shape, 1))
    return means[:, None] + base.residuals[rows] + spread


def classify(
    base: BaseStatistics, episode: Episode, key: jax.Array, settings: ConfigDict
) -> jax.Array:
    ways, shots, d = episode.support.shape
    support = signed_power(episode.support, settings.power)
    count = max(settings.samples // shots, 1)
    samples = sample_calibrated(base, support.reshape(-1, d), key, count, settings)
    members = jnp.concatenate([support, samples.reshape(ways, -1, d)], axis=1)
    features, targets = head.flatten_classes(members)
    # Standardising lets one learning rate serve features of any scale.
    centre = features.mean(0)
    deviation = jnp.sqrt(jnp.mean((features - centre) ** 2) + 1e-12)
    features = (features - centre) / deviation
    weights = head.minimise(
        lambda weights, _: head.cross_entropy(weights(features), targets),
        head.Linear(jnp.zeros((d, ways)), jnp.zeros(ways)),
        steps=settings.steps,
        learning_rate=settings.learning_rate,
        weight_decay=1 / (len(features) * deviation**2),  # scikit-learn's default penalty, C = 1.
    )
    return weights((signed_power(episode.queries, settings.power) - centre) / deviation)
