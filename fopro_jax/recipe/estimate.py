"""How good a classifier is on real photos, without a test set. Shapes are as in `anchoring`."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.recipe.anchoring import Photos, Statistics, Web, anchor
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.held_out import held_out_cosines


class Estimate(NamedTuple):
    """From held-out trusted photos, with each class counted alike.

    Attributes:
        interval: Wilson's, at 95%.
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


def estimate_accuracy(
    head: Head, web: Web, features: np.ndarray, labels: np.ndarray, cosines: np.ndarray
) -> Estimate | None:
    """None if no photo could be held out.

    Args:
        features: [S, D], of all the trusted photos, with `labels` [S].
        cosines: [S, C], with prototypes that have not seen each.
    """
    is_scored = ~np.isnan(cosines).any(axis=1)
    if not is_scored.any():
        return None
    truth, classes = labels[is_scored], len(head.names)
    sizes = np.bincount(truth, minlength=classes)
    weights = 1 / sizes[truth] / np.count_nonzero(sizes)
    with_names = head.name_cosines(features)

    def accuracy(one: Head, with_prototypes: np.ndarray, with_names: np.ndarray) -> float:
        logits = one.scores(np.nan_to_num(with_prototypes), with_names) + one.log_priors
        return float(weights @ (logits[is_scored].argmax(axis=1) == truth))

    unaided = head._replace(anchors=anchor(web, Photos.trusted(web.means[:0], labels[:0])))
    without = {"photos": accuracy(unaided, *unaided.cosines(features))}
    if head.names.any():
        without["names"] = accuracy(head._replace(names=0 * head.names), cosines, 0 * with_names)
    if sizes[truth].min() > 1:
        without["web"] = accuracy(head, _without_web(head, web, features, labels), with_names)
    elif head.names.any():
        without["web"] = accuracy(head, 0 * cosines, with_names)

    overall = accuracy(head, cosines, with_names)
    chances = softmax(head.scores(cosines, with_names)[is_scored], axis=1)[range(len(truth)), truth]
    with np.errstate(invalid="ignore"):
        by_class = np.bincount(truth, chances, classes) / sizes
    return Estimate(overall, wilson(overall, 1 / np.sum(weights**2)), len(truth), by_class, without)


def _without_web(head: Head, web: Web, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[S, C]: held-out cosines with the photos' own class means, which nothing whitens."""
    web = web._replace(counts=0 * web.counts, means=0 * web.means)
    photos = Photos.trusted(features, labels)
    return held_out_cosines(head._replace(anchors=anchor(web, photos)), Statistics(web, photos))


def wilson(share: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share that was seen in `count` trials."""
    k = 1.96**2 / count
    middle, half = share + k / 2, np.sqrt(k * share * (1 - share) + k**2 / 4)
    return max(0.0, float(middle - half) / (1 + k)), min(1.0, float(middle + half) / (1 + k))
