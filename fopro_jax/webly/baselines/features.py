"""Every image's features on the host, for the baselines that study them between two stages."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from fopro_jax.webly.method import Method, Survey
from fopro_jax.webly.state import Batch, TrainState

MAX_WIDTH = 2048


def sketch(features: Array) -> Array:
    """[B, D] -> [B, at most MAX_WIDTH], with distances kept on average.

    Channels are summed under random signs. Web-Bird's B-CNN features would fill 19 GB.
    """
    batch, width = features.shape
    if width <= MAX_WIDTH:
        return features
    signed = features * np.random.default_rng(0).choice([-1.0, 1.0], width)
    return jnp.pad(signed, ((0, 0), (0, -width % MAX_WIDTH))).reshape(batch, -1, MAX_WIDTH).sum(1)


def survey_features(
    method: Method, state: TrainState, survey: Survey
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The features of the whole roster, [N, D], and each class's rows that may train."""

    def measure(state: TrainState, batch: Batch) -> Array:
        return sketch(method.features(state, batch))

    features, readable = survey(measure, state)
    roster = method.roster
    usable = readable & roster.included
    return features, [np.flatnonzero(usable & (roster.labels == k)) for k in range(roster.classes)]
