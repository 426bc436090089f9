"""Which class names describe their classes. Others are ids, or mislead."""

import numpy as np

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.recipe.rows import Rows

# A name must prefer its own class to this share of the others, and names on average to the second.
_OWN_SHARE, _AVERAGE_SHARE = 0.7, 0.75


def usable_names(rows: Rows, names: np.ndarray | None) -> np.ndarray:
    """`names` [C, D], with zeros in place of those that do not describe their classes."""
    if names is None:
        return np.zeros((rows.classes, rows.features.shape[1]), np.float32)
    cosines, labels = rows.features @ names.T, rows.stated_labels
    web, photos = (
        rows.counts & (labels != OUTLIER) & (rows.roles == role)
        for role in (Role.WEB, Role.TRUSTED)
    )
    passes = describe_their_classes(cosines[web], labels[web], cosines[photos], labels[photos])
    return (names * passes[:, None]).astype(np.float32)


def describe_their_classes(
    web: np.ndarray, web_labels: np.ndarray, photos: np.ndarray, photo_labels: np.ndarray
) -> np.ndarray:
    """bool[C], from the names' cosines with web images [N, C] and with trusted photos [S, C].

    Either may bear a name out. A folder is judged by its best files, as most may be wrong. A name
    that there is nothing to test with is believed, unless the others fail.
    """
    shares = np.stack([own_shares(web, web_labels, 0.85), own_shares(photos, photo_labels, 0.5)])
    is_tested = ~np.isnan(shares)
    if not is_tested.any():
        return np.ones(web.shape[1], bool)
    averages = np.nansum(shares, axis=1) / np.maximum(is_tested.sum(axis=1), 1)
    passes = (np.nan_to_num(shares) >= _OWN_SHARE).any(axis=0) | ~is_tested.any(axis=0)
    return passes & (averages.max() > _AVERAGE_SHARE)


def own_shares(cosines: np.ndarray, labels: np.ndarray, quantile: float) -> np.ndarray:
    """[C]: the share of the other classes that each name fits worse than its own, or NaN."""
    shares, present = np.full(cosines.shape[1], np.nan), np.unique(labels)
    if len(present) > 1:
        # Some pictures suit every name, such as close-ups.
        relative = (cosines - cosines.mean(axis=1, keepdims=True))[:, present]
        fits = np.stack([np.quantile(relative[labels == k], quantile, axis=0) for k in present])
        shares[present] = (fits < np.diag(fits)).sum(axis=0) / (len(present) - 1)
    return shares
