"""The finished network's features for a sample of a run's images, whatever their number."""

from typing import NamedTuple

import jax
import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import OUTLIER, draw_per_class
from fopro_jax.jobs.trainer import Setup
from fopro_jax.model.atlas import Atlas, compress, locate
from fopro_jax.model.atlas_fitting import chart
from fopro_jax.model.model import Model, Output
from fopro_jax.review.findings import Layout
from fopro_jax.review.verdicts import Verdict
from fopro_jax.webly.state import Batch, TrainState

# Of web images, and of shots: how many in all, and how many of a class even if that is more.
_WEB, _WEB_PER_CLASS, _SHOTS, _SHOTS_PER_CLASS = 8192, 8, 2048, 2


class Sample(NamedTuple):
    """M readable images.

    Attributes:
        rows: int[M], in the roster.
        labels: int[M], after correction, or OUTLIER.
        features: [M, d], from `compress`.
        learnt: bool[M], neither an outlier nor held out of training.
    """

    rows: np.ndarray
    labels: np.ndarray
    features: np.ndarray
    learnt: np.ndarray


def draw_sample(
    setup: Setup, state: TrainState, model: Model, verdicts: list[Verdict], shots: ImageSet
) -> Sample:
    """Every host must call this, and gets the same."""
    label_of = {name: label for label, name in enumerate(model.class_names)}
    labels = np.array([label_of.get(verdict.label, OUTLIER) for verdict in verdicts])
    web_rows = _some_of_each(labels, max(_WEB // len(label_of), _WEB_PER_CLASS))

    def measure(state: TrainState, batch: Batch) -> jax.Array:
        return compress(setup.method.features(state, batch))

    web, readable = setup.feed.survey(measure, state, web_rows)
    web_rows, features = web_rows[readable], list(web[readable])

    # The shots stand for the photos to come, so they take the path that those will.
    drawn = _some_of_each(shots.labels, max(_SHOTS // len(label_of), _SHOTS_PER_CLASS))
    outputs = model.run(lambda index: shots.read(drawn[index]), len(drawn), "trusted photos")
    shot_rows = []
    for row, output in zip(drawn, outputs, strict=True):
        if isinstance(output, Output):
            shot_rows.append(len(labels) + row)
            features.append(output.features)
    rows = np.concatenate([web_rows, shot_rows]).astype(int)
    labels = np.append(labels, shots.labels)[rows]
    learnt = (labels != OUTLIER) & setup.feed.roster.included[rows]
    return Sample(rows, labels, np.stack(features), learnt)


def chart_sample(sample: Sample, web_images: int, classes: int) -> tuple[Atlas | None, Layout]:
    """The atlas, unless every image was dropped, and the sample's place in it for the report."""
    rows, labels, features, kept = sample
    atlas, shot_cosines = chart(features[kept], labels[kept], rows[kept] >= web_images, classes)
    layout = Layout(rows, labels, locate(atlas, features), atlas.prototypes, shot_cosines)
    return atlas if kept.any() else None, layout


def _some_of_each(labels: np.ndarray, most: int) -> np.ndarray:
    """The sorted rows of a fixed random draw of up to `most` of each label."""
    return np.sort(draw_per_class(labels, most, seed=0))
