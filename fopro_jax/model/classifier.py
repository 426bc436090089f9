"""A trained model, for use: it names photos, learns new classes and exports itself."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fopro_jax.data.folders import find_images
from fopro_jax.data.image_set import class_key
from fopro_jax.data.images import UnreadableImage, to_rgb
from fopro_jax.data.sources import Source, open_source
from fopro_jax.data.stores import read_file
from fopro_jax.encoders.names import are_meaningful, embed_names
from fopro_jax.errors import FoproError
from fopro_jax.formats.paths import check_unused, check_utf8
from fopro_jax.model import atlas
from fopro_jax.model.evaluation import evaluate
from fopro_jax.model.model import Model, Output

logger = logging.getLogger(__name__)

# A file, a folder, a PIL image or an array; or a sequence or a batch of them.
Images = Any


@dataclasses.dataclass(frozen=True)
class Prediction:
    """The answer for one image.

    Attributes:
        label: The class. None if the image is of no known class, or cannot be read.
        confidence: The probability of `label`. For an unknown image, a score that rises from 0.5
            at the threshold towards 1.
        top: (class, probability) of the likeliest classes, even for an unknown image.
        path: The image's file, if it has one.
        problem: Why the image cannot be read, or "".
    """

    label: str | None
    confidence: float
    top: tuple[tuple[str, float], ...] = ()
    path: Path | None = None
    problem: str = ""

    @property
    def is_unknown(self) -> bool:
        return self.label is None and not self.problem


@dataclasses.dataclass(frozen=True)
class Classifier:
    """What `load` returns. It never changes: `add_class` returns another."""

    model: Model

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.class_names

    def predict(self, images: Images, *, unknown: bool = True, top: int = 1) -> list[Prediction]:
        """Names each image, in order.

        Args:
            images: Files, folders, PIL images or arrays [H, W, 3]: one, or any number.
            unknown: Whether an image may be of no known class.
            top: How many classes to rank in each prediction's `top`.
        """
        return list(self.stream(images, unknown=unknown, top=top))

    def stream(self, images: Images, *, unknown: bool = True, top: int = 1) -> Iterator[Prediction]:
        """As `predict`, but yields each answer when it is ready."""
        if top < 1:
            raise FoproError(f"top must be 1 or more, not {top}.")
        if unknown and (not self.model.atlas or np.isinf(self.model.atlas.thresholds).all()):
            logger.info("This model came without images, so it never answers unknown.")
        for path, output in self._run(images, "predicting"):
            if isinstance(output, UnreadableImage):
                yield Prediction(None, 0.0, path=path, problem=str(output))
                continue
            odds = np.exp(output.logits - output.logits.max())
            ranked = tuple(
                (self.class_names[label], float(odds[label] / odds.sum()))
                for label in np.argsort(-output.logits, kind="stable")[:top]
            )
            if unknown and output.strangeness > 0:
                confidence = 1 / (1 + np.exp(-atlas.SHARPNESS * output.strangeness))
                yield Prediction(None, float(confidence), ranked, path)
            else:
                yield Prediction(*ranked[0], ranked, path)

    def evaluate(self, test: Source) -> dict[str, Any]:
        """`accuracy` and more, on class folders or a list. It never answers `unknown`."""
        return evaluate(self.model, open_source(test, self.class_names)).summary()

    def add_class(self, name: str, images: Images, *, use_name: bool = True) -> "Classifier":
        """A classifier that also knows `name`, from a few photos of it. Nothing is trained.

        Args:
            use_name: Lets the meaning of the class names guide the new class. That downloads a
                sentence encoder of 90 MB, once.
        """
        if not name.strip():
            raise FoproError("The new class needs a name.")
        if same := [known for known in self.class_names if class_key(known) == class_key(name)]:
            raise FoproError(f"The model already has the class {same[0]!r}. Choose another name.")
        photos = []
        for path, output in self._run(images, name):
            if isinstance(output, UnreadableImage):
                logger.warning("Skipping %s: %s.", path, output)
            else:
                photos.append(output.features)
        if not photos:
            raise FoproError(f"There is no readable photo of {name!r}. Give at least one.")
        names, old = (*self.class_names, name), self.model.atlas
        if old is None:
            from fopro_jax.model.atlas_fitting import chart_without_data

            logger.warning("This model came without images, so a new class will be rough.")
            old = chart_without_data(self.model.readout["kernel"].T)
        new = atlas.add_class(old, np.stack(photos), _name_vectors(names) if use_name else None)
        return Classifier(self.model.with_atlas(new, names))

    def save(self, folder: str | Path) -> None:
        """Writes the model into a new folder, which `load` and the commands take as a run."""
        run = check_utf8(check_unused(folder))
        run.mkdir(parents=True, exist_ok=True)
        self.model.save(run)

    def export(self, file: str | Path) -> None:
        """Writes a new file that holds the model as one serialised `jax.export` function."""
        from fopro_jax.model.export import export_model

        path = check_unused(file)
        serialised = export_model(self.model).serialize()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(serialised)

    def _run(
        self, images: Images, description: str
    ) -> Iterator[tuple[Path | None, Output | UnreadableImage]]:
        items = _listed(images)

        def read(index: int) -> bytes | Image.Image:
            item = items[index]
            return read_file(item) if isinstance(item, Path) else to_rgb(item)

        paths = (item if isinstance(item, Path) else None for item in items)
        return zip(paths, self.model.run(read, len(items), description), strict=True)


def load(run: str | Path) -> Classifier:
    """Restores the model of a finished run, or one that `Classifier.save` wrote."""
    return Classifier(Model.load(Path(run).expanduser()))


def _listed(images: Images) -> list[Any]:
    """One item per image. Folders are opened."""
    shape: Any = getattr(images, "shape", ())
    is_one_array = len(shape) == 2 or (len(shape) == 3 and shape[-1] <= 4)
    if is_one_array or isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    items: list[Any] = []
    for image in images:
        if isinstance(image, Image.Image):
            image.load()  # Pillow reads lazily, which threads must not do at once.
        items += (
            find_images([os.fspath(image)]) if isinstance(image, str | os.PathLike) else [image]
        )
    return items


def _name_vectors(names: tuple[str, ...]) -> np.ndarray | None:
    try:
        return embed_names(names) if are_meaningful(names) else None
    except FoproError:
        logger.warning("Cannot download the sentence encoder. Using the photos alone.")
        return None
