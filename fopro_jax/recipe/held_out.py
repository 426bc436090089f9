"""Scores each trusted photo by a classifier that has not seen it. Shapes are as in `anchoring`."""

import numpy as np
from scipy.special import softmax

from fopro_jax.recipe.anchoring import Statistics, anchor
from fopro_jax.recipe.by_class import class_sums, ranks_in_class
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.self_training import guess_photos

_FOLDS = 5
_WRONG_RATE = 0.01  # Of trusted photos, and of whole classes of them.


def held_out_cosines(
    head: Head, known: Statistics, unlabelled: np.ndarray | None = None
) -> np.ndarray:
    """[S, C] for `known.photos`; NaN for a photo that is all there is to see of its class.

    A fold takes as many photos from each class, because a class that kept more would gain from
    real photos resembling each other. With one photo a class, none pulls its prototype.
    """
    web, photos = known
    ranks = ranks_in_class(np.arange(len(photos.labels)), photos.labels)
    has_several = len(ranks) > 0 and np.median(np.bincount(photos.labels)[photos.labels]) > 1
    folds = (ranks if has_several else photos.labels + ranks) % _FOLDS
    cosines = np.zeros((len(folds), len(head.names)), np.float32)
    for fold in np.unique(folds):
        others = photos.take(folds != fold)
        anchors = anchor(web, others, has_several)
        if unlabelled is not None and len(unlabelled):
            guesses = guess_photos(
                head._replace(anchors=anchors), Statistics(web, others), unlabelled
            )
            anchors = anchor(web, others.join(guesses), has_several)
        is_seen = np.asarray(anchors.prototypes.any(axis=1) | ~head.anchors.prototypes.any(axis=1))
        found = np.where(is_seen, anchors.cosines(photos.points[folds == fold]), -1)
        cosines[folds == fold] = np.where(
            is_seen[photos.labels[folds == fold], None], found, np.nan
        )
    return cosines


def chances_of_right(logits: np.ndarray, unaided: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[S]: the probability that each trusted photo shows its class.

    A photo may be wrong alone, which its held-out `logits` [S, C] tell. Or all of its class may
    be, and vouch for each other; then only logits `unaided` by any photo tell.
    """
    classes = logits.shape[1]
    sizes = np.bincount(labels, minlength=classes)
    together = class_sums(unaided, labels, 1 / sizes[labels], classes)[labels]

    def posterior(scores: np.ndarray) -> np.ndarray:
        own = softmax(scores, axis=1)[np.arange(len(labels)), labels]
        return own / (own + _WRONG_RATE * (1 - own) / (classes - 1) + 1e-30)

    return np.minimum(posterior(logits), posterior(together))


def mismatched_classes(unaided: np.ndarray, labels: np.ndarray) -> dict[int, int]:
    """If most classes' photos plainly show another class, that class for each. [S, C], [S].

    Photos that are merely unlike the web lean faintly, or all the same way.
    """
    chances, present = softmax(unaided, axis=1), np.unique(labels)
    means = np.stack([chances[labels == label].mean(axis=0) for label in present])
    shown = means.argmax(axis=1)
    is_plain = (
        (shown != present) & (means.max(axis=1) > 0.6) & (means[range(len(present)), present] < 0.1)
    )
    if len(np.unique(shown[is_plain])) < max(2, len(present) / 2):
        return {}
    return dict(zip(present[is_plain].tolist(), shown[is_plain].tolist(), strict=True))
