"""How good a classifier is on real photos, without a test set. Shapes are as in `classifier`."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.intervals import wilson
from fopro_jax.recipe.classifier import Statistics, to_head
from fopro_jax.recipe.cross_validation import Checked, held_out


class Estimate(NamedTuple):
    """From held-out trusted photos, with each class counted alike.

    Attributes:
        interval: At 95%.
        class_accuracy: [C], the mean probability given to the right class; NaN with no photo.
        without: The accuracy if `names`, `web` or `photos` were missing, for those that are not.
    """

    accuracy: float
    interval: tuple[float, float]
    photos: int
    class_accuracy: np.ndarray
    without: dict[str, float]

    def weakest(self, most: int = 5, below: float = 0.9) -> dict[int, float]:
        order = np.argsort(self.class_accuracy)[:most].tolist()
        return {k: float(self.class_accuracy[k]) for k in order if self.class_accuracy[k] < below}


def balanced_accuracy(
    hits: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Eq 21: with each class counted alike, and the number of photos that this is worth."""
    weights = weights + 1e-9
    shares = weights / np.maximum(np.bincount(labels, weights), 1)[labels]
    shares /= shares.sum()
    return min(float(shares @ hits), 1), float(1 / np.sum(shares**2 / weights))


def estimate_accuracy(
    known: Statistics, without_web: Statistics | None, checked: Checked, is_typical: np.ndarray
) -> Estimate | None:
    """None if no photo could be held out that `is_typical` (bool[S]) of the photos to come.

    A doubted photo counts as an error at the interval's low end, and not at all at its high end.
    With no `without_web`, no source is left out.
    """
    photos, labels, right = checked.photos, checked.photos.labels, checked.right
    if not (weights := photos.weights * (checked.is_scored & is_typical)).any():
        return None

    def accuracy(logits: np.ndarray, counts: np.ndarray = right) -> tuple[float, float]:
        hits = (logits + known.log_priors).argmax(axis=1) == labels
        return balanced_accuracy(hits, labels, weights * counts)

    def from_sources(other: Statistics) -> float:
        return accuracy(held_out(other, photos, checked.folds)[0] @ other.source_weights)[0]

    without, has_web, has_names = {}, known.web.files.any(), known.names.any()
    if without_web and (has_web or has_names):
        unaided = to_head(known._replace(photos=photos.take(slice(0))))
        without["photos"] = accuracy(unaided.logits(photos.features) - known.log_priors)[0]
    if without_web and has_names:
        without["names"] = from_sources(known._replace(names=0 * known.names))
    if without_web and has_web and (has_names or checked.folds.any()):
        without["web"] = from_sources(without_web)
    low, high = (wilson(*accuracy(checked.logits, x)) for x in (right >= 0, right >= 0.5))
    chances = softmax(checked.logits, axis=1)[np.arange(len(labels)), labels]
    totals, sizes = (np.bincount(labels, weights * x, len(known.names)) for x in (chances, 1))
    by_class, count = totals / np.where(sizes, sizes, np.nan), round(weights.sum())
    return Estimate(accuracy(checked.logits)[0], (low[0], high[1]), count, by_class, without)
