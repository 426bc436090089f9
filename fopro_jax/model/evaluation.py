"""A model's accuracy on a labelled set."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.contents import content_ids
from fopro_jax.intervals import wilson
from fopro_jax.model.model import Output
from fopro_jax.review.predictions import Scored

logger = logging.getLogger(__name__)

UNREADABLE = -1
_TOP5_CLASSES = 20  # With fewer, five guesses are right over a quarter of the time.


class Answers(NamedTuple):
    """For N images."""

    top: np.ndarray  # int[N, up to 5], the likeliest classes in order, or UNREADABLE.
    confidence: np.ndarray  # [N], the probability of the first.
    is_unknown: np.ndarray  # bool[N]
    features: np.ndarray  # float16[N, any]

    @classmethod
    def of(cls, output: Output) -> "Answers":
        top = np.argsort(-output.logits, axis=-1, kind="stable")[..., :5].astype(np.int32)
        confidence = softmax(output.logits, axis=-1).max(axis=-1)
        return cls(top, confidence, output.strangeness > 0, output.features.astype(np.float16))

    @classmethod
    def collect(
        cls, images: ImageSet, outputs: Iterable[Output | UnreadableImage], width: int = 0
    ) -> "Answers":
        """From a model's outputs for these images. It keeps `width` of their features."""
        count = len(images)
        top = np.full((count, min(5, len(images.class_names))), UNREADABLE, np.int32)
        found = cls(top, np.zeros(count, "f"), np.zeros(count, bool), np.zeros((count, width), "e"))
        for row, output in enumerate(outputs):
            if isinstance(output, UnreadableImage):
                logger.warning("%s: skipping %s: %s.", images.origin, images.paths[row], output)
                continue
            one = cls.of(output._replace(features=output.features[:width]))
            for column, value in zip(found, one, strict=True):
                column[row] = value
        return found

    def replacing(self, photos: Sequence[Scored], names: Sequence[str]) -> list[Scored]:
        """The photos, with these answers."""
        columns = (x.tolist() for x in (self.top[:, 0], self.confidence, self.is_unknown))
        return [
            one._replace(label=names[label], confidence=round(chance, 4), unknown=unknown, pulls=())
            for one, label, chance, unknown in zip(photos, *columns, strict=True)
        ]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`has_trained` bool[N] marks copies of what the model learnt from. They do not count."""

    images: ImageSet
    answers: Answers
    has_trained: np.ndarray

    def __post_init__(self) -> None:
        images, names = self.images, self.images.class_names
        if (self.answers.top == UNREADABLE).all():
            raise FoproError(f"{images.origin} has no readable image. Check the folder.")
        if len(absent := np.setdiff1d(np.arange(len(names)), images.labels)):
            lacking = first_few([names[label] for label in absent])
            logger.warning("%s has no images of %s.", images.origin, lacking)

    def summary(self) -> dict[str, Any]:
        """It has no accuracy if no image counts."""
        images, readable = self.images, self.answers.top[:, 0] != UNREADABLE
        return score(self.counted, images.labels[self.counts], images.class_names) | {
            "left_out": int(np.sum(readable & self.has_trained)),
            "unreadable": [images.paths[row] for row in np.flatnonzero(~readable).tolist()],
        }

    def photos(self) -> list[Scored]:
        """Those that count."""
        images = self.images.take(self.counts)
        known = zip(images.paths, images.labels.tolist(), content_ids(images), strict=True)
        names = images.class_names
        blank = [Scored(path, names[k], "", 0, False, content) for path, k, content in known]
        return self.counted.replacing(blank, names)

    @property
    def counts(self) -> np.ndarray:
        return (self.answers.top[:, 0] != UNREADABLE) & ~self.has_trained

    @property
    def counted(self) -> Answers:
        return Answers(*(column[self.counts] for column in self.answers))


def score(answers: Answers, labels: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """`unknown` counts the photos that `predict` would call so. Accuracy takes no note of it."""
    hits, summary = answers.top == labels[:, None], dict[str, Any]()
    counts, right = (np.bincount(labels, x, len(names)) for x in (None, hits[:, 0]))
    if len(labels):
        summary["accuracy"] = float(hits[:, 0].mean())
        summary["accuracy_interval"] = list(wilson(summary["accuracy"], len(labels)))
        if len(names) >= _TOP5_CLASSES:
            summary["top5_accuracy"] = float(hits.any(axis=1).mean())
    return summary | {
        "images": len(labels),
        "unknown": int(answers.is_unknown.sum()),
        "class_accuracy": {names[k]: right[k] / counts[k] for k in np.flatnonzero(counts).tolist()},
    }
