"""Which class names describe their classes. Others are private words, or have been swapped."""

import numpy as np

from fopro_jax.data.roster import OUTLIER, Role, draw_per_class
from fopro_jax.recipe.constants import LEAST_NAME_LOGIT, NAME_DEVIATION
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import read
from fopro_jax.vectors import is_nonzero

_SAMPLE, _FEWEST = 32_768, 32  # The images that test the names: in all, and of a class.


def name_fits(features: np.ndarray, names: np.ndarray, bias: float) -> np.ndarray:
    """Eq 4's M: the ninth decile of each name's logit, as most files may be wrong. -> [C]."""
    return np.quantile(features @ names.T + bias, 0.9, axis=0)


def usable_names(rows: Rows, names: np.ndarray, bias: float) -> np.ndarray:
    """Eq 4: `names` [C, D], with zeros for those that fit poorly, or fit better when swapped.

    A name that there is nothing to test with is believed.
    """
    if not names.any():
        return names
    images = rows.take(
        rows.counts & (rows.roles != Role.UNLABELLED) & (rows.stated_labels != OUTLIER)
    )
    labels = images.stated_labels
    drawn = draw_per_class(labels, max(_SAMPLE // len(names), _FEWEST), seed=0)
    present, starts = np.unique(labels[drawn], return_index=True)
    fits = np.full((len(names), len(names)), np.nan, np.float32)
    for label, own in zip(present, np.split(drawn, starts)[1:], strict=True):
        fits[label] = name_fits(read(images.features, own), names, bias)
    own = np.diag(fits)
    is_fit = is_nonzero(names) & ~(own <= LEAST_NAME_LOGIT)
    is_swapped = (fits + fits.T - own - own[:, None] > NAME_DEVIATION) & is_fit
    return names * (is_fit & ~is_swapped.any(axis=1))[:, None]
