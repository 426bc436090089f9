"""A model's accuracy on a labelled set. Each image counts once, however many hosts there are."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fopro_jax.data.image_set import ImageSet, some
from fopro_jax.data.images import UnreadableImage
from fopro_jax.errors import FoproError
from fopro_jax.training.model import Model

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


def evaluate(model: Model, images: ImageSet) -> Evaluation:
    images = images.with_classes(model.class_names)
    absent = np.setdiff1d(np.arange(len(model.class_names)), images.labels)
    if len(absent):
        names = [model.class_names[label] for label in absent]
        logger.warning("%s has no images of %s.", images.origin, some(names))
    top = np.full((len(images), min(5, len(model.class_names))), UNREADABLE, np.int32)
    rows = range(jax.process_index(), len(images), jax.process_count())
    outputs = model.run(lambda index: images.read(rows[index]), len(rows), "testing")
    for row, output in zip(rows, outputs, strict=True):
        if isinstance(output, UnreadableImage):
            logger.warning("%s: skipping %s: %s.", images.origin, images.paths[row], output)
        else:
            top[row] = np.argsort(-output.logits, kind="stable")[: top.shape[1]]
    if jax.process_count() > 1:
        top = multihost_utils.process_allgather(top).max(axis=0)
    if (top == UNREADABLE).all():
        raise FoproError(f"{images.origin} has no readable image. Check the folder.")
    return Evaluation(images, top)
