"""A model's accuracy on a labelled set. Each image counts once, however many hosts there are."""

import collections
import dataclasses
import logging
from typing import Any

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.errors import FoproError, first_few
from fopro_jax.model.model import Model
from fopro_jax.training import hosts

logger = logging.getLogger(__name__)

UNREADABLE = -1


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`top` is int[N, up to 5]: each image's likeliest classes in order, or UNREADABLE."""

    images: ImageSet
    top: np.ndarray

    def summary(self) -> dict[str, Any]:
        readable = self.top[:, 0] != UNREADABLE
        labels, names = self.images.labels[readable], self.images.class_names
        hits = self.top[readable] == labels[:, None]
        counts = np.bincount(labels, minlength=len(names))
        right = np.bincount(labels, hits[:, 0], minlength=len(names))
        summary: dict[str, Any] = {"accuracy": float(hits[:, 0].mean())}
        if len(names) > 5:
            summary["top5_accuracy"] = float(hits.any(axis=1).mean())
        return summary | {
            "images": len(labels),
            "unreadable": [self.images.paths[row] for row in np.flatnonzero(~readable).tolist()],
            "class_accuracy": {names[k]: right[k] / counts[k] for k in np.flatnonzero(counts)},
        }

    def mistakes(self) -> collections.Counter[tuple[str, str]]:
        """How many images each (true class, wrong answer) has."""
        names, pairs = self.images.class_names, zip(self.images.labels, self.top[:, 0], strict=True)
        return collections.Counter(
            (names[truth], names[answer])
            for truth, answer in pairs
            if answer not in (truth, UNREADABLE)
        )


def evaluate(model: Model, images: ImageSet) -> Evaluation:
    images = images.with_classes(model.class_names)
    absent = np.setdiff1d(np.arange(len(model.class_names)), images.labels)
    if len(absent):
        names = [model.class_names[label] for label in absent]
        logger.warning("%s has no images of %s.", images.origin, first_few(names))
    rows = hosts.own_rows(len(images)).tolist()
    top = np.full((len(rows), min(5, len(model.class_names))), UNREADABLE, np.int32)
    outputs = model.run(lambda index: images.read(rows[index]), len(rows), "testing")
    for place, (row, output) in enumerate(zip(rows, outputs, strict=True)):
        if isinstance(output, UnreadableImage):
            logger.warning("%s: skipping %s: %s.", images.origin, images.paths[row], output)
        else:
            top[place] = np.argsort(-output.logits, kind="stable")[: top.shape[1]]
    top = hosts.all_rows(top, len(images))
    if (top == UNREADABLE).all():
        raise FoproError(f"{images.origin} has no readable image. Check the folder.")
    return Evaluation(images, top)
