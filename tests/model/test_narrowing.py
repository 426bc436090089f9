import numpy as np
import pytest

from fopro_jax.data.roster import Roster
from fopro_jax.recipe.classifier import first_channels, to_head
from fopro_jax.recipe.concluding import conclude
from fopro_jax.recipe.rows import Encoded
from fopro_jax.vectors import unit_rows

CLASSES, WIDTHS = 8, (128, 64)


@pytest.fixture(scope="module")
def world():
    """What was fitted to two encoders' features, and the features and labels of a test."""
    rng, width = np.random.default_rng(0), sum(WIDTHS)
    means = rng.normal(size=(CLASSES, width))
    web, shots, test = (np.repeat(np.arange(CLASSES), count) for count in (40, 4, 60))

    def pictures(labels):
        points = means[labels] + 2 * rng.normal(size=(len(labels), width))
        return np.hstack([*map(unit_rows, np.split(points, WIDTHS[:1], axis=1))], dtype="f")

    roster, names = Roster.create(web, shots, CLASSES), np.zeros((CLASSES, width), np.float32)
    features = pictures(roster.labels).astype(np.float16)
    encoded = Encoded(features, np.array(WIDTHS), roster.included, names, names[:0])
    return conclude(encoded, roster, np.arange(len(roster))).fitted, pictures(test), test


def test_the_first_coordinates_depend_on_the_first_channels_alone(world):
    fitted, features, _ = world
    narrow, whole = first_channels(fitted.statistics, 128).web, fitted.statistics.web
    ours = (features[:, :128] - narrow.centre) @ narrow.projection
    theirs = (features - whole.centre) @ whole.projection
    np.testing.assert_allclose(ours, theirs[:, :128], atol=1e-4)


def test_fewer_channels_cost_little_and_all_of_them_nothing(world):
    fitted, features, labels = world
    logits, strangeness = to_head(first_channels(fitted.statistics, 128)).answer(features[:, :128])
    assert np.mean(logits.argmax(axis=1) == labels) > 0.9
    assert np.mean(strangeness > 0) < 0.15
    same = to_head(first_channels(fitted.statistics, sum(WIDTHS)))
    for ours, theirs in zip(same.answer(features), fitted.head.answer(features), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
