"""What a run's encoders add to the app: likeness, words, and a prediction for a new photo."""

import dataclasses
import functools
import threading

import numpy as np

from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.errors import FoproError
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.model.classifier import Classifier, Prediction, load
from fopro_jax.recipe.constants import LEAST_NAME_LOGIT
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.streaming import Features, products_with, read


class Searcher:
    """Thread-safe. Each encoder is loaded when it is first needed."""

    def __init__(self, run: StoredRun) -> None:
        self._run, self._encoding = run, threading.Lock()

    def abilities(self) -> dict[str, bool]:
        has_features = self._run.encoded is not None
        return {
            "like": has_features,
            "words": has_features and bool(self._run.plan.text),
            "predict": locate(self._run.folder, "model").exists(),
        }

    def like(self, row: int, rows: np.ndarray, most: int) -> np.ndarray:
        """Up to `most` of the rows, from the one that is most like `row`."""
        cosines = products_with(self._features, read(self._features, row))[rows]
        return rows[np.argsort(-cosines, kind="stable")[:most]]

    def matching(self, words: str, rows: np.ndarray, most: int) -> tuple[np.ndarray, int]:
        """As `like`, and how many of all the rows fit the words."""
        if not (text := self._run.plan.text):
            raise FoproError("This run's encoder reads no words. Train with the default config.")
        with self._encoding:
            vectors = text.describe([words], self._features.shape[1], keep=True)
        cosines, (scale, bias) = products_with(self._features, vectors[0])[rows], text.logits
        fitting = int(np.sum(scale * cosines + bias > LEAST_NAME_LOGIT))
        return rows[np.argsort(-cosines, kind="stable")[:most]], fitting

    def predict(self, data: bytes, head: Head | None) -> Prediction:
        """With a `head` that is newer than the stored one, if there is one."""
        try:
            photo = decode_image(data, min_side=self._run.plan.config.image_size)
        except UnreadableImage as reason:
            raise FoproError(f"That file cannot be read: {reason}. Try a photo.") from reason
        with self._encoding:
            model = self._classifier.model
            model = dataclasses.replace(model, head=head, fixed={}) if head else model
            return Classifier(model).predict(photo, top=5)[0]

    @functools.cached_property
    def _classifier(self) -> Classifier:
        return load(self._run.folder)

    @property
    def _features(self) -> Features:
        if self._run.encoded is None:
            raise FoproError("This run stored no features. Run its command with --overwrite.")
        return self._run.encoded.features
