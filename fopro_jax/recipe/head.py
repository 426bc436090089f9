"""The default recipe's classifier: a prototype and a name for each class.

It holds all that it was made from but the web images, so its classes can change without them.
Shapes are as in `anchoring`. Scoring uses operators alone, and so runs in NumPy and under `jit`.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fopro_jax.recipe.anchoring import Anchors, Photos, Web, anchor

STRICTNESS = 0.03
# A name must lead the others by this cosine, as they have pictures to show too.
_NAME_MARGIN, _NAME_WEIGHT = 0.02, 150.0
_LONE_DISCOUNT, _FAIRNESS_PER_PHOTO = 0.62, 8


class Trust(NamedTuple):
    weights: np.ndarray  # [2], logits for each unit of cosine with a prototype, and with a name.
    name_per_image: np.ndarray  # [], the second cosine for each unit of the first, on average.


class Head(NamedTuple):
    projection: np.ndarray  # [D, D], from features to the coordinates of `web` and `photos`.
    web: Web
    photos: Photos
    anchors: Anchors
    names: np.ndarray  # [C, D]; zero where a class has no name that describes it.
    name_centre: np.ndarray  # [D], whose cosine is a name's appeal to every picture.
    trust: Trust
    log_priors: np.ndarray  # [C]
    familiarity: np.ndarray  # [2]: the mean and deviation of a known photo's highest score.
    strictness: np.ndarray  # [], the share of known photos that may be called unknown.

    def cosines(self, features: Any) -> tuple[Any, Any]:
        """With the prototypes and with the names. [B, D] -> two of [B, C]."""
        return self.anchors.cosines(features @ self.projection), self.name_cosines(features)

    def name_cosines(self, features: Any) -> Any:
        return (features - self.name_centre) @ self.names.T

    def scores(self, with_prototypes: Any, with_names: Any) -> Any:
        """Logits before the priors. Two of [B, C] -> [B, C]."""
        has_web, is_named = self.web.counts >= 1, self.names.any(axis=1)
        has_images = self.anchors.prototypes.any(axis=1)
        # Real photos resemble each other, whatever they show. That favours a class with no folder,
        # until photos of the others teach the anchors to ignore it.
        paired = (self.photos.weights * has_web[self.photos.labels]).sum() / max(has_web.sum(), 1)
        unfair = ~has_web * has_web.any() / np.float32(1 + _FAIRNESS_PER_PHOTO * paired)
        with_prototypes = with_prototypes * (1 - _LONE_DISCOUNT * unfair)
        with_names = with_names + ~is_named * self.trust.name_per_image * with_prototypes
        scores = self.trust.weights[0] * with_prototypes + self.trust.weights[1] * with_names

        # Where its images cannot be compared with theirs, a name is compared with their names.
        by_name = is_named * np.where(has_images, unfair, 1).astype(np.float32)
        rivals = np.flatnonzero(has_images & (by_name < 1))
        if not by_name.any() or not len(rivals):
            return scores
        lead = with_names - with_names[:, rivals].max(axis=1, keepdims=True) - _NAME_MARGIN
        overtaking = scores[:, rivals].max(axis=1, keepdims=True) + _NAME_WEIGHT * lead
        return by_name * overtaking + (1 - by_name) * scores

    def answer(self, features: Any, is_kept: np.ndarray | None = None) -> tuple[Any, Any]:
        """Logits [B, C], and [B]: how many deviations every kept class falls short of the bar.

        The bar is what all but `strictness` of known photos reach.
        """
        scores, (mean, deviation) = self.scores(*self.cosines(features)), self.familiarity
        bar = mean + deviation * np.float32(ndtri(self.strictness))
        # A class with no folder is less like its own photos than the others are.
        bar = bar - (self.web.counts < 1) * abs(bar) / 2
        bar = bar if is_kept is None else np.where(is_kept, bar, np.inf)
        return scores + self.log_priors, (bar.astype(np.float32) - scores).min(axis=1) / deviation


def add_class(head: Head, name: np.ndarray) -> Head:
    """The head with one more class, which has only a name [D] until it gets photos."""

    def grown(rows: np.ndarray, row: Any = 0) -> np.ndarray:
        return np.insert(rows, len(rows), row, axis=0)

    return head._replace(
        web=head.web._replace(counts=grown(head.web.counts), means=grown(head.web.means)),
        anchors=head.anchors._replace(prototypes=grown(head.anchors.prototypes)),
        names=grown(head.names, name),
        log_priors=grown(head.log_priors),
    )


def add_photos(head: Head, label: int, features: np.ndarray) -> Head:
    """The head with more trusted photos [S, D] of one class."""
    count = len(features)
    photos = head.photos.join(
        Photos(features @ head.projection, np.full(count, label), np.ones(count, np.float32))
    )
    return head._replace(photos=photos, anchors=anchor(head.web, photos))


def name_fits(head: Head, name: np.ndarray, features: np.ndarray) -> bool:
    """Whether a new name [D] suits its photos [S, D] better than most of the known names do."""
    cosines = (features.mean(axis=0) - head.name_centre) @ np.vstack([name, head.names]).T
    others = cosines[1:][head.names.any(axis=1)]
    return bool(cosines[0] >= np.quantile(others, 0.9)) if len(others) else False
