"""A few-shot method on the user's own examples: one episode, through the study's functions."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.in_memory import listed
from fopro_jax.data.sources import open_source
from fopro_jax.errors import FoproError
from fopro_jax.features.frozen import encode_photos
from fopro_jax.fewshot.episodes import Episode
from fopro_jax.fewshot.methods import METHODS
from fopro_jax.formats.feature_files import FeatureSet, load_features
from fopro_jax.jobs.extract import feature_encoder
from fopro_jax.studies.fewshot import fewshot_config, fit_base
from fopro_jax.studies.fewshot_data import base_classes, check_pair


class FewShotAnswers(NamedTuple):
    """Each query's class, and its `scores` [queries, classes], of which the highest wins."""

    labels: list[str]
    scores: np.ndarray
    class_names: tuple[str, ...]


def classify_fewshot(
    support: Any,
    queries: Any,
    *,
    labels: Any = None,
    base: str | Path | None = None,
    run: str | Path | None = None,
    encoder: str | ConfigDict = "default",
    config: str | ConfigDict = "fewshot",
    **settings: Any,
) -> FewShotAnswers:
    """Fits a few-shot method to the `support` set, and classifies the `queries`.

    A class with fewer examples than the largest has them repeated in turn.

    Args:
      support: Features [n, d] or images, with `labels`. Without, anything that `train` takes.
      queries: Features [m, d] or images.
      base: A feature file of other classes, which most methods learn from first.
      run, encoder: What encodes images, as `run` and `config` do in `extract_features`.
      config, **settings: As in `evaluate_fewshot`, such as `method="afr"`.
    """
    config = fewshot_config(config, **settings)
    if labels is None:
        images = open_source(support)
        support = [images.file(row) or images.read(row) for row in range(len(images))]
        labels = [images.class_names[label] for label in images.labels]
    are_features = [_is_matrix(one) for one in (support, queries)]
    network = None if all(are_features) else feature_encoder(encoder, run)

    def encoded(examples: Any, is_ready: bool, what: str) -> np.ndarray:
        rows = examples if is_ready else []
        for one in (
            encode_photos([network], listed(examples), what) if network and not is_ready else ()
        ):
            if isinstance(one, UnreadableImage):
                raise FoproError(f"Cannot read image {len(rows)} of the {what}: {one}.")
            rows.append(one[0])
        if not (len(rows) and np.isfinite(features := np.asarray(rows, np.float32)).all()):
            raise FoproError(f"The {what} must have at least one row, and only finite numbers.")
        return features

    shots, asked = map(encoded, (support, queries), are_features, ("support set", "queries"))
    names, numbers = np.unique(np.array(list(map(str, labels))), return_inverse=True)
    if len(numbers) != len(shots) or len(names) < 2 or shots.shape[1] != asked.shape[1]:
        raise FoproError(
            f"There are {len(numbers)} labels of {len(names)} classes, for support features "
            f"{shots.shape} and queries {asked.shape}. Give a label for each example, two classes "
            "or more, and features of one width."
        )
    novel = FeatureSet(
        features=shots, labels=numbers, class_names=tuple(names.tolist()), origin="the support set"
    )
    source = base or config.base_features
    if known := base_classes(load_features(source)) if source else None:
        check_pair(known, novel)
    method = METHODS[config.method]
    fitted, vectors = fit_base(known, novel, config, "Give `base`, a feature file of other classes")
    most = np.bincount(numbers).max()
    rows = np.stack([np.resize(np.flatnonzero(numbers == k), most) for k in range(len(names))])

    def classify(fitted: Any, shots: jax.Array, asked: jax.Array, vectors: Any) -> jax.Array:
        shots, asked = (method.transform(fitted, x, config) for x in (shots, asked))
        key = jnp.array((config.seed, 0), jnp.uint32)
        return method.classify(fitted, Episode(shots[rows], asked, vectors), key, config)

    scores = np.asarray(jax.jit(classify)(fitted, shots, asked, vectors))
    if not np.isfinite(scores).all():
        raise FoproError(f"{config.method} gave scores that are not finite. Check the features.")
    return FewShotAnswers(names[scores.argmax(axis=1)].tolist(), scores, novel.class_names)


def _is_matrix(examples: Any) -> bool:
    """A grey image is one too, so it goes in a list."""
    first: Any = examples[0] if isinstance(examples, list | tuple) and examples else None
    return (getattr(examples, "ndim", 0) == 2 and not hasattr(examples, "columns")) or np.ndim(
        first
    ) == 1
