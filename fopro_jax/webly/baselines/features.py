"""Every image's features on the host, for the baselines that study them between two stages."""

import numpy as np
from jax import Array

from fopro_jax.vectors import fold_channels
from fopro_jax.webly.method import Method, Survey
from fopro_jax.webly.state import Batch, TrainState

MAX_WIDTH = 2048  # Web-Bird's B-CNN features would fill 19 GB.


def survey_features(
    method: Method, state: TrainState, survey: Survey
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The features of the whole roster, [N, D], and each class's rows that may train."""

    def measure(state: TrainState, batch: Batch) -> Array:
        return fold_channels(method.features(state, batch), MAX_WIDTH)

    features, readable = survey(measure, state)
    roster = method.roster
    usable = readable & roster.included
    return features, [np.flatnonzero(usable & (roster.labels == k)) for k in range(roster.classes)]
