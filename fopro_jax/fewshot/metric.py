"""Episode classifiers that compare queries with the shots and train nothing."""

import jax
import jax.numpy as jnp

from fopro_jax.fewshot.episodes import Episode
from fopro_jax.fewshot.geometry import closeness, cosine, signed_power
from fopro_jax.vectors import unit


def protonet(episode: Episode) -> jax.Array:
    """The nearest mean (Snell et al., 2017)."""
    return closeness(episode.queries, episode.support.mean(1))


def meta_baseline(episode: Episode) -> jax.Array:
    """The cosine to the mean (Chen et al., 2021)."""
    return cosine(episode.queries, episode.support.mean(1))


def matchingnet(episode: Episode) -> jax.Array:
    """Cosine attention over the shots, summed by class (Vinyals et al., 2016)."""
    ways, shots, d = episode.support.shape
    attention = jax.nn.softmax(cosine(episode.queries, episode.support.reshape(-1, d)))
    return attention.reshape(-1, ways, shots).sum(-1)


def simpleshot(base_mean: jax.Array, episode: Episode) -> jax.Array:
    """The nearest mean of centred, unit-length features (Wang et al., 2019)."""
    return closeness(unit(episode.queries - base_mean), unit(episode.support - base_mean).mean(1))


def zn(episode: Episode) -> jax.Array:
    """The nearest mean of features standardised over their own channels (Fei et al., 2021)."""
    queries, support = jax.nn.standardize(episode.queries), jax.nn.standardize(episode.support)
    return closeness(queries, support.mean(1))


def fit_tcpr(base_features: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean [d] of the base features, and the features [n, d] centred and at unit length."""
    mean = base_features.mean(0)
    return mean, unit(base_features - mean)


def tcpr(
    base: tuple[jax.Array, jax.Array], episode: Episode, neighbour_share: float, power: float
) -> jax.Array:
    """The cosine to the mean, without the direction of the task's centre (Xu et al., 2022).

    The centre is the similarity-weighted sum of the base features nearest the support mean.
    """
    mean, features = base
    support, queries = unit(episode.support - mean), unit(episode.queries - mean)
    similarity = features @ unit(support.mean((0, 1)))
    nearest = similarity >= jnp.quantile(similarity, 1 - neighbour_share)
    centre = unit(jnp.where(nearest, signed_power(similarity, power), 0) @ features)

    def remove_centre(x: jax.Array) -> jax.Array:
        return unit(x - (x @ centre)[..., None] * centre)

    return cosine(remove_centre(queries), remove_centre(support).mean(1))
