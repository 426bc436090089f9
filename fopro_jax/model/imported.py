"""A head for a classifier that came without images."""

from typing import Any

import numpy as np
import scipy.linalg

from fopro_jax.recipe.anchoring import Photos, Settings, Statistics, Web, anchor
from fopro_jax.recipe.fitting import NEVER_UNKNOWN
from fopro_jax.recipe.head import Head, Weights, numbers
from fopro_jax.vectors import fold_channels, unit_rows


def head_of_readout(readout: dict[str, Any], max_width: int) -> tuple[Head, Statistics]:
    """Its class vectors are the prototypes, so a photo is placed by the pattern of its logits."""
    vectors = readout["kernel"].T - readout["kernel"].mean(axis=1)
    vectors = unit_rows(fold_channels(vectors.astype(np.float32), max_width))
    projection, classes = scipy.linalg.orth(vectors.T), len(vectors)
    settings = Settings(ridge=0.0, shift=False, nuisance=0.0, shot_weight=0.0)
    web = Web(
        np.ones(classes, np.float32), vectors @ projection, np.zeros((), np.float32), settings
    )
    statistics = Statistics(web, Photos.trusted(web.means[:0], np.zeros(0, int)))
    return Head(
        projection=projection,
        anchors=anchor(*statistics),
        names=0 * vectors,
        name_centre=0 * vectors[0],
        weights=Weights(*numbers([20, 0], 0, 0.15, 0, 0)),
        log_priors=np.zeros(classes, np.float32),
        threshold=NEVER_UNKNOWN,
        readout=readout,
    ), statistics
