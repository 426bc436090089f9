"""A trained model, for use: it names photos, changes its classes and exports itself."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.in_memory import Images, as_file, listed
from fopro_jax.data.sources import Source, open_source
from fopro_jax.errors import FoproError
from fopro_jax.formats.paths import check_unused, check_utf8
from fopro_jax.formats.replacing_runs import remove
from fopro_jax.model import editing
from fopro_jax.model.evaluation import Answers, Evaluation
from fopro_jax.model.export import write_export
from fopro_jax.model.model import Model, Output
from fopro_jax.model.page import write_page
from fopro_jax.model.seen import Seen
from fopro_jax.model.storage import load_model, save_model
from fopro_jax.vectors import unit_rows

logger = logging.getLogger(__name__)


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
    """What `load` returns. It never changes: the methods that edit it return another."""

    model: Model
    # Only `evaluate` and `save` need this record, which can be large.
    seen: Callable[[], Seen] = dataclasses.field(default=Seen, repr=False)
    run: str = ""  # The name of the folder that it was loaded from.

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.class_names

    def predict(self, images: Images, *, unknown: bool = True, top: int = 1) -> list[Prediction]:
        """Names each image, in order.

        Args:
            images: Files, their bytes or streams, folders, PIL images or arrays [H, W, 3]: one, or
                any number. Or a data frame or a data set with a column of them.
            unknown: Whether an image may be of no known class.
            top: How many classes to rank in each prediction's `top`.
        """
        return list(self.stream(images, unknown=unknown, top=top))

    def stream(self, images: Images, *, unknown: bool = True, top: int = 1) -> Iterator[Prediction]:
        """As `predict`, but yields each answer when it is ready."""
        if top < 1:
            raise FoproError(f"top must be 1 or more, not {top}.")
        items = listed(images)
        if unknown and np.isinf(self.model.statistics.known_mean):
            logger.info("This model came without images, so it never answers unknown.")
        for item, output in zip(items, self._run(items, "Predicting"), strict=True):
            path = item if isinstance(item, Path) else None
            if isinstance(output, UnreadableImage):
                yield Prediction(None, 0.0, path=path, problem=str(output))
                continue
            odds = np.exp(output.logits - output.logits.max())
            ranked = tuple(
                (self.class_names[label], float(odds[label] / odds.sum()))
                for label in np.argsort(-output.logits, kind="stable")[:top]
            )
            if unknown and output.strangeness > 0:
                yield Prediction(None, float(1 / (1 + np.exp(-output.strangeness))), ranked, path)
            else:
                yield Prediction(*ranked[0], ranked, path)

    def evaluate(self, test: Source) -> dict[str, Any]:
        """`accuracy` and more, on class folders or a list. It never answers `unknown`.

        Copies of pictures that the model learnt from do not count; `left_out` says how many.
        """
        return self.evaluation(test).summary()

    def evaluation(self, test: Source) -> Evaluation:
        """What `evaluate` sums up."""
        model, seen = self.model, self.seen()
        images = open_source(test, model.class_names, model.aliases)
        outputs = model.run(images, "Encoding test photos", also=seen.needs)
        found = Evaluation(images, Answers.collect(images, outputs), seen.among(images))
        if not found.counts.any():
            raise FoproError(
                f"The model learnt from all {found.has_trained.sum():,} images of {images.origin}, "
                "so they say nothing of its accuracy. Give it photos that it has not seen."
            )
        return found

    def embed(self, images: Images) -> np.ndarray:
        """float32[images, D]: the features that the classifier sees, at unit length."""
        items = listed(images)
        features = np.zeros((len(items), len(self.model.head.logits.kernel)), np.float32)
        for row, output in enumerate(self._run(items, "Encoding photos")):
            if isinstance(output, UnreadableImage):
                which = items[row] if isinstance(items[row], Path) else f"image {row}"
                raise FoproError(f"Cannot read {which}: {output}. Leave it out.")
            features[row] = unit_rows(output.features)
        return features

    def add_class(self, name: str, images: Images = (), *, use_name: bool = True) -> "Classifier":
        """A classifier that also knows `name`, from its meaning, from photos or from both.

        A class that it knows already gains the photos. Nothing is trained.

        Args:
            use_name: Lets the name's meaning count, if the model reads names. That needs SigLIP
                2's text tower, which is downloaded if it is not in the cache.
        """
        if not name.strip():
            raise FoproError("The new class needs a name.")
        items, place = listed(images), editing.find_class(self.model, name)
        photos, readable = [], []
        for item, output in zip(items, self._run(items, "Encoding photos"), strict=True):
            if isinstance(output, UnreadableImage):
                logger.warning(
                    "Skipping %s: %s.", item if isinstance(item, Path) else "one", output
                )
            else:
                photos.append(output.features)
                readable.append(item)
        if items and not photos:
            raise FoproError(f"There is no readable photo of {name!r}. Give at least one.")
        if place is None:
            model = editing.add_class(self.model, name, np.array(photos), use_name)
        else:
            model = editing.add_photos(self.model, place, np.array(photos))
        added = Seen.of_files(map(as_file, readable))
        return Classifier(model, lambda: self.seen().joined(added), self.run)

    def remove_class(self, name: str) -> "Classifier":
        """A classifier without that class. Its photos become unknown, or take the nearest."""
        return dataclasses.replace(self, model=editing.regroup(self.model, [name], None))

    def merge_classes(self, names: Sequence[str], into: str) -> "Classifier":
        """A classifier that calls all of these classes `into`, which may be one of them."""
        names = [names] if isinstance(names, str) else names
        return dataclasses.replace(self, model=editing.regroup(self.model, names, into))

    def with_strictness(self, share: float) -> "Classifier":
        """A classifier that calls about this share of known photos unknown, and more strangers."""
        return dataclasses.replace(self, model=editing.set_strictness(self.model, share))

    def save(self, folder: str | Path) -> None:
        """Writes the model into a new folder, which `load` and the commands take as a run."""
        run, seen = check_utf8(check_unused(folder)), self.seen()
        run.mkdir(parents=True, exist_ok=True)
        try:
            seen.save(run)
            save_model(self.model, run)
        except BaseException:
            remove(run.iterdir())  # It was empty, and would otherwise be refused next time.
            raise

    def export(self, file: str | Path, *, size: str = "full") -> None:
        """Writes the whole model as one new file: ONNX if it ends in .onnx, else `jax.export`.

        Args:
            size: For ONNX: "full", or "small" for a file under 50 MB.
        """
        write_export(self.model, file, size, self.run)

    def export_page(
        self, folder: str | Path, *, size: str | None = None, runtime: str | Path | None = None
    ) -> None:
        """Writes a new folder with a static page that classifies the camera, or a chosen photo.

        Args:
            size: As for `export`. By default "small", unless the model is small already.
            runtime: The .tgz of onnxruntime-web. By default npm fetches it, once.
        """
        write_page(self.model, folder, size, self.run, runtime)

    def _run(self, items: list[Any], description: str) -> Iterator[Output | UnreadableImage]:
        # A stream of photos that are seen once would only push useful features out of the cache.
        return self.model.run(items, description, keep=False)


def load(run: str | Path) -> Classifier:
    """Restores the model of a finished run, or one that `Classifier.save` wrote."""
    folder = Path(run).expanduser().absolute()
    return Classifier(
        load_model(Path(run).expanduser()), lambda: Seen.load(folder), folder.resolve().name
    )
