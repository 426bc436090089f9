"""Which class names describe their classes. Others are ids, or mislead."""

import numpy as np

from fopro_jax.data.roster import OUTLIER, Role, draw_per_class
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.rows import Rows

# A name must prefer its own class to this share of the others, and names on average to the second.
_OWN_SHARE, _AVERAGE_SHARE = 0.7, 0.75
_SAMPLE, _FEWEST = 32_768, 32  # The images that test the names: in all, and of a class.


def usable_names(rows: Rows, names: np.ndarray | None) -> np.ndarray:
    """`names` [C, D], with zeros in place of those that do not describe their classes.

    Web images or trusted photos may bear a name out. A folder is judged by its best files, as most
    may be wrong. A name that there is nothing to test with is believed, unless the others fail.
    """
    if names is None or not names.any():
        return np.zeros((rows.classes, rows.features.shape[1]), np.float32)
    is_used = rows.counts & (rows.stated_labels != OUTLIER)
    web, photos = (rows.take(is_used & (rows.roles == role)) for role in (Role.WEB, Role.TRUSTED))
    shares = np.stack([own_shares(web, names, 0.85), own_shares(photos, names, 0.5)])
    is_tested = ~np.isnan(shares)
    averages = np.nansum(shares, axis=1) / np.maximum(is_tested.sum(axis=1), 1)
    passes = (np.nan_to_num(shares) >= _OWN_SHARE).any(axis=0) | ~is_tested.any(axis=0)
    passes &= averages.max() > _AVERAGE_SHARE or not is_tested.any()
    return (names * passes[:, None]).astype(np.float32)


def name_fits(head: Head, name: np.ndarray, features: np.ndarray) -> bool:
    """Whether a new name [D] suits its photos [S, D] better than most of the known names do."""
    cosines = (features.mean(axis=0) - head.name_centre) @ np.vstack([name, head.names]).T
    others = cosines[1:][head.names.any(axis=1)]
    return bool(cosines[0] >= np.quantile(others, 0.9)) if len(others) else False


def trimmed(names: np.ndarray) -> np.ndarray:
    """Without the last channels, which are those of an encoder that reads no words."""
    return names[:, : np.flatnonzero(names.any(axis=0)).max(initial=0) + 1]


def own_shares(images: Rows, names: np.ndarray, quantile: float) -> np.ndarray:
    """[C]: the share of the other classes that each name fits worse than its own, or NaN."""
    shares, labels = np.full(len(names), np.nan), images.stated_labels
    drawn = draw_per_class(labels, max(_SAMPLE // len(names), _FEWEST), seed=0)
    present, starts = np.unique(labels[drawn], return_index=True)
    if len(present) > 1:
        # Some pictures suit every name, such as close-ups.
        relative = trimmed((names - names.mean(axis=0))[present])
        fits = np.zeros((len(present), len(present)), np.float32)
        for fit, rows in zip(fits, np.split(drawn, starts[1:]), strict=True):
            own = images.features[rows][:, : relative.shape[1]].astype(np.float32)
            fit[:] = np.quantile(own @ relative.T, quantile, axis=0)
        shares[present] = (fits < np.diag(fits)).sum(axis=0) / (len(present) - 1)
    return shares
