import numpy as np
import pytest

from fopro_jax.model.narrowing import first_channels, folded
from tests.recipe.world import World, accuracy, fit


@pytest.fixture(scope="module")
def world():
    world = World(spread=2.0)
    return *fit(world.scrape(shots=4), world.names())[:2], *world.exam()


def test_the_first_coordinates_depend_on_the_first_channels_alone(world):
    head, statistics, features, _ = world
    narrow = first_channels(head, statistics, 128)
    np.testing.assert_allclose(
        features[:, :128] @ narrow.projection, (features @ head.projection)[:, :128], atol=1e-4
    )


def test_fewer_channels_cost_little_and_all_of_them_nothing(world):
    head, statistics, features, labels = world
    assert accuracy(first_channels(head, statistics, 128), features[:, :128], labels) > 0.8
    same = first_channels(head, statistics, features.shape[1])
    np.testing.assert_allclose(same.answer(features)[0], head.answer(features)[0], atol=1e-3)


def test_folding_changes_no_answer(world):
    head, _, features, _ = world
    assert len(head.anchors.nuisance) > len(folded(head).anchors.nuisance) == 0
    for ours, theirs in zip(folded(head).answer(features), head.answer(features), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
