"""A trained model's map of its own classes, from a sample of the images that it learnt from.

Shapes: n images, C classes, D features of the encoder, d of them after `compress`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.fewshot.geometry import class_means, shrunk_covariance, unit

MAX_WIDTH = 1024


class Atlas(NamedTuple):
    centre: jax.Array  # [d]
    axes: jax.Array  # [d, d]
    prototypes: jax.Array  # [C, d]


def compress(features: jax.Array | np.ndarray) -> jax.Array:
    """[n, D] -> [n, d], of unit length. Wide features are folded with fixed random signs."""
    count, width = features.shape
    if width > MAX_WIDTH:
        signs = np.random.RandomState(0).choice([-1, 1], width).astype(np.float32)
        padded = jnp.pad(features * signs, ((0, 0), (0, -width % MAX_WIDTH)))
        features = padded.reshape(count, -1, MAX_WIDTH).sum(axis=1)
    return unit(jnp.asarray(features))


@functools.partial(jax.jit, static_argnames="classes")
def fit_atlas(features: jax.Array, labels: jax.Array, trusted: jax.Array, *, classes: int) -> Atlas:
    centre = features.mean(0)
    means = class_means(features - centre, labels, classes)
    within = shrunk_covariance(features - centre - means[labels], 1.0)
    axes = jnp.linalg.inv(jnp.linalg.cholesky(within)).T
    return Atlas(centre, axes, unit(means @ axes))


def locate(atlas: Atlas, features: jax.Array | np.ndarray) -> jax.Array:
    return unit((features - atlas.centre) @ atlas.axes)
