"""How features are scaled before AFR or one of its baselines sees them.

The paper leaves this open. `settings` is the `scaling` section of the few-shot config.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from fopro_jax.fewshot.episodes import BaseClasses
from fopro_jax.fewshot.geometry import class_means, shrunk_covariance, signed_power
from fopro_jax.vectors import unit


class Scaling(NamedTuple):
    """An affine map, learned from the base classes."""

    centre: jax.Array  # [d]
    matrix: jax.Array  # [d, d]


def matrix_power(covariance: jax.Array, power: float) -> jax.Array:
    variances, axes = jnp.linalg.eigh(covariance)
    return axes * variances**power @ axes.T


def fit_scaling(base: BaseClasses, settings: ConfigDict) -> Scaling:
    """Damps the directions in which a class scatters, and stresses those in which classes differ.

    Both factors are symmetric, so channels keep their meaning for the channel attention.
    """
    features = signed_power(base.features, settings.power)
    means = class_means(features, base.labels, base.size)
    with jax.default_matmul_precision("highest"):
        within = shrunk_covariance(features - means[base.labels], settings.shrinkage)
        between = shrunk_covariance(means - means.mean(0), settings.shrinkage)
        matrix = matrix_power(within, -settings.within) @ matrix_power(between, settings.between)
    return Scaling(settings.centring * features.mean(0), matrix)


def scale_features(features: jax.Array, scaling: Scaling, settings: ConfigDict) -> jax.Array:
    """[..., d]: a power, the affine map, then a fixed root mean square if one is set."""
    features = (signed_power(features, settings.power) - scaling.centre) @ scaling.matrix
    return unit(features) * settings.rms * features.shape[-1] ** 0.5 if settings.rms else features
