"""The default few-shot method: a Gaussian posterior over a new class's prototype.

The base classes teach three things: where a class lies given its name, how far off that guess
tends to be, and how images scatter around their class. A new prototype is the guess, moved
towards the shots along the directions in which the shots are the better evidence.

    prior = fit_prior(base_features, base_labels, base_names, classes=64)
    prototypes = estimate_prototypes(prior, project(prior, shots), names)
    scores = score(prior, project(prior, queries), prototypes)
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fopro_jax.fewshot.episodes import Episode
from fopro_jax.fewshot.geometry import class_means, closeness, shrunk_covariance, signed_power
from fopro_jax.vectors import unit


class Settings(NamedTuple):
    """Chosen on the validation classes of Mini-ImageNet and CIFAR-FS."""

    power: float = 0.8  # Of each channel.
    ridge: float = 0.15  # Of the regression from names to prototypes.
    shrinkage: float = 1.0  # Mean variances added to the diagonal of each covariance.
    prior_scale: float = 0.5  # Multiplies the covariance of the prior; lower trusts names more.
    stretch: float = 1.1  # Multiplies the prototypes when they score a query.


class Prior(NamedTuple):
    """What the base classes say about any class, in the coordinates that `project` gives.

    There, images scatter around their class with unit covariance, and classes scatter around
    the guess from their name with a diagonal covariance.
    """

    settings: Settings
    centre: jax.Array  # [d], the mean of the unit-length base features
    axes: jax.Array  # [d, d]
    radius: jax.Array  # [], the typical length of a base feature along these axes
    variances: jax.Array  # [d], of a class around its guess
    prototypes: jax.Array  # [classes, d], of the base classes
    names: jax.Array | None  # [classes, e]
    coefficients: jax.Array  # [classes, d], of the regression from names to prototypes


def name_kernel(a: jax.Array, b: jax.Array) -> jax.Array:
    """A Gaussian kernel on the unit sphere: [n, e] and [m, e] to [n, m]."""
    return jnp.exp(unit(a) @ unit(b).T - 1)


def regress_on_names(
    names: jax.Array | None, prototypes: jax.Array, ridge: float
) -> tuple[jax.Array, jax.Array]:
    """Kernel ridge regression from names [classes, e] to prototypes [classes, d].

    Names that predict held-out prototypes no better than their mean does get zero coefficients.

    Returns:
      The coefficients and the leave-one-out errors, both [classes, d].
    """
    classes = len(prototypes)
    centred = prototypes - prototypes.mean(0)
    blind_errors = centred * classes / max(classes - 1, 1)
    if names is None:
        return jnp.zeros_like(prototypes), blind_errors
    # The added constant is an intercept, so that a left-out class does not leak through the mean.
    inverse = jnp.linalg.inv(name_kernel(names, names) + 1 + ridge * jnp.eye(classes))
    coefficients = inverse @ centred
    errors = coefficients / jnp.diag(inverse)[:, None]
    helps = jnp.sum(errors**2) < jnp.sum(blind_errors**2)
    return jnp.where(helps, coefficients, 0), jnp.where(helps, errors, blind_errors)


@functools.partial(jax.jit, static_argnames="classes")
def fit_prior(
    features: jax.Array,
    labels: jax.Array,
    names: jax.Array | None,
    *,
    classes: int,
    settings: Settings = Settings(),  # noqa: B008 (immutable)
) -> Prior:
    """Learns from base features [n, d], labels [n] and name vectors [classes, e] or None."""
    with jax.default_matmul_precision("highest"):
        features = unit(signed_power(features, settings.power))
        centre = features.mean(0)
        features = unit(features - centre)
        means = class_means(features, labels, classes)
        coefficients, errors = regress_on_names(names, means, settings.ridge)
        within = shrunk_covariance(features - means[labels], settings.shrinkage)
        between = settings.prior_scale * shrunk_covariance(errors, settings.shrinkage)
        # One basis makes both covariances diagonal, so no episode has to solve a system.
        whiten = jnp.linalg.inv(jnp.linalg.cholesky(within)).T
        variances, rotation = jnp.linalg.eigh(whiten.T @ between @ whiten)
        axes = whiten @ rotation
        radius = jnp.sqrt(jnp.sum(features.T @ features @ axes * axes) / len(features))
        prototypes, coefficients = means @ axes, coefficients @ axes
    return Prior(settings, centre, axes, radius, variances, prototypes, names, coefficients)


def project(prior: Prior, features: jax.Array) -> jax.Array:
    """Features [..., d] in the coordinates of the prototypes, where distance is Euclidean."""
    centred = unit(signed_power(features, prior.settings.power)) - prior.centre
    return prior.radius * unit(centred @ prior.axes)


def guess_prototypes(prior: Prior, names: jax.Array | None) -> jax.Array:
    """Where classes lie before any shot is seen: names [ways, e] to [ways, d], None to [1, d]."""
    mean = prior.prototypes.mean(0, keepdims=True)
    if names is None or prior.names is None:
        return mean
    return mean + (name_kernel(names, prior.names) + 1) @ prior.coefficients


def estimate_prototypes(prior: Prior, shots: jax.Array, names: jax.Array | None) -> jax.Array:
    """The posterior mean m + Sb (Sb + Sw / K)^-1 (shot mean - m) of each new class.

    Args:
      shots: From `project`, [ways, K, d].
      names: [ways, e], or None.

    Returns:
      [ways, d], comparable with `prior.prototypes` and with the output of `project`.
    """
    guess = guess_prototypes(prior, names)
    gain = prior.variances / (prior.variances + 1 / shots.shape[1])
    return guess + gain * (shots.mean(1) - guess)


def score(prior: Prior, queries: jax.Array, prototypes: jax.Array) -> jax.Array:
    """Queries [n, d] from `project`, and prototypes [classes, d], to [n, classes]."""
    return closeness(queries, prior.settings.stretch * prototypes)


def classify(prior: Prior, episode: Episode) -> jax.Array:
    """For an episode whose features come from `project`."""
    return score(prior, episode.queries, estimate_prototypes(prior, episode.support, episode.names))
