"""A trained model, for use: it names photos and scores itself on labelled ones."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.images import UnreadableImage, to_rgb
from fopro_jax.data.stores import read_file
from fopro_jax.training.evaluation import evaluate
from fopro_jax.training.model import Model
from fopro_jax.training.sets import Source, open_source


@dataclasses.dataclass(frozen=True)
class Prediction:
    """`label` is None if the image is unreadable, and `problem` then says why."""

    label: str | None
    confidence: float
    problem: str = ""


@dataclasses.dataclass(frozen=True)
class Classifier:
    model: Model

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.class_names

    def predict(self, images: Sequence[Any]) -> Iterator[Prediction]:
        """Names each image: a path, a PIL image or an array."""

        def read(index: int) -> Any:
            image = images[index]
            return read_file(image) if isinstance(image, str | Path) else to_rgb(image)

        for output in self.model.run(read, len(images), "predicting"):
            if isinstance(output, UnreadableImage):
                yield Prediction(None, 0.0, str(output))
            else:
                odds = np.exp(output.logits - output.logits.max())
                yield Prediction(self.class_names[odds.argmax()], float(1 / odds.sum()))

    def evaluate(self, test: Source) -> dict[str, Any]:
        """`accuracy` and more, on class folders or a list. It never answers `unknown`."""
        return evaluate(self.model, open_source(test, self.class_names)).summary()


def load(run: str | Path) -> Classifier:
    """Restores the model of a finished run."""
    return Classifier(Model.load(Path(run).expanduser()))
