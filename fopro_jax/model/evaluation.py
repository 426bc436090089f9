"""A model's accuracy on a labelled set."""

import collections
import dataclasses
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.errors import FoproError, first_few
from fopro_jax.intervals import wilson
from fopro_jax.model.model import Output

logger = logging.getLogger(__name__)

UNREADABLE = -1
_TOP5_CLASSES = 20  # With fewer, five guesses are right over a quarter of the time.


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Of N images.

    Attributes:
        top: int[N, up to 5], each image's likeliest classes in order, or UNREADABLE.
        has_trained: bool[N], copies of what the model learnt from. They do not count.
    """

    images: ImageSet
    top: np.ndarray
    has_trained: np.ndarray

    def __post_init__(self) -> None:
        images, names = self.images, self.images.class_names
        if (self.top == UNREADABLE).all():
            raise FoproError(f"{images.origin} has no readable image. Check the folder.")
        if len(absent := np.setdiff1d(np.arange(len(names)), images.labels)):
            lacking = first_few([names[label] for label in absent])
            logger.warning("%s has no images of %s.", images.origin, lacking)

    def summary(self) -> dict[str, Any]:
        """It has no accuracy if no image counts."""
        readable, names = self.top[:, 0] != UNREADABLE, self.images.class_names
        labels = self.images.labels[self._counts]
        hits = self.top[self._counts] == labels[:, None]
        counts = np.bincount(labels, minlength=len(names))
        right = np.bincount(labels, hits[:, 0], minlength=len(names))
        summary: dict[str, Any] = {}
        if len(labels):
            summary["accuracy"] = float(hits[:, 0].mean())
            summary["accuracy_interval"] = list(wilson(summary["accuracy"], len(labels)))
            if len(names) >= _TOP5_CLASSES:
                summary["top5_accuracy"] = float(hits.any(axis=1).mean())
        return summary | {
            "images": len(labels),
            "left_out": int(np.sum(readable & self.has_trained)),
            "unreadable": [self.images.paths[row] for row in np.flatnonzero(~readable).tolist()],
            "class_accuracy": {names[k]: right[k] / counts[k] for k in np.flatnonzero(counts)},
        }

    def mistakes(self) -> collections.Counter[tuple[str, str]]:
        """How many images each (true class, wrong answer) has."""
        names = self.images.class_names
        pairs = zip(self.images.labels[self._counts], self.top[self._counts, 0], strict=True)
        return collections.Counter(
            (names[truth], names[answer]) for truth, answer in pairs if answer != truth
        )

    @property
    def _counts(self) -> np.ndarray:
        return (self.top[:, 0] != UNREADABLE) & ~self.has_trained


def top_classes(images: ImageSet, outputs: Iterable[Output | UnreadableImage]) -> np.ndarray:
    """`Evaluation.top`, from the model's outputs for these images."""
    top = np.full((len(images), min(5, len(images.class_names))), UNREADABLE, np.int32)
    for row, output in enumerate(outputs):
        if isinstance(output, UnreadableImage):
            logger.warning("%s: skipping %s: %s.", images.origin, images.paths[row], output)
        else:
            top[row] = np.argsort(-output.logits, kind="stable")[: top.shape[1]]
    return top
