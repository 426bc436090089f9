"""Operations on feature vectors that several methods share."""

import jax
import jax.numpy as jnp

from fopro_jax.vectors import unit


def cosine(a: jax.Array, b: jax.Array) -> jax.Array:
    """[n, d] and [m, d] to [n, m]."""
    return unit(a) @ unit(b).T


def closeness(queries: jax.Array, prototypes: jax.Array) -> jax.Array:
    """Minus half the squared distance, up to a constant per query: [n, d], [m, d] to [n, m]."""
    return queries @ prototypes.T - 0.5 * jnp.sum(prototypes**2, axis=-1)


def signed_power(x: jax.Array, power: float) -> jax.Array:
    """Tukey's transform, which evens out skewed channels, extended to negative values."""
    return jnp.sign(x) * jnp.abs(x) ** power


def class_means(features: jax.Array, labels: jax.Array, classes: int) -> jax.Array:
    """The prototype of each class (AFR Eq 2): [n, d] and [n] to [classes, d]."""
    counts = jnp.bincount(labels, length=classes)
    return jax.ops.segment_sum(features, labels, classes) / jnp.maximum(counts, 1)[:, None]


def shrunk_covariance(residuals: jax.Array, shrinkage: float) -> jax.Array:
    """The covariance of [n, d] residuals, plus `shrinkage` mean variances on its diagonal."""
    count, d = residuals.shape
    covariance = residuals.T @ residuals / count
    # The floor covers base classes of one image each, which have no scatter at all.
    return covariance + (shrinkage * jnp.trace(covariance) + 1e-4) / d * jnp.eye(d)
