"""What a rerun takes from the cache must be what it would have computed."""

import dataclasses
from unittest import mock

import numpy as np
import pytest

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.jobs import lasting_space
from fopro_jax.jobs.default_recipe import Encoded, conclude
from fopro_jax.jobs.kept_corrections import obey
from fopro_jax.review.catalogue import Catalogue
from tests.recipe.world import SETTINGS, World

FILES, TWINS, COPIES = 120, (0, 119), {1: 1, 118: 1}


def scores(answers=(), shots=2, named=True, changed=(), relabelled=(), held_out=()):
    world, answers = World(4), dict(answers)
    labels, names = world.each(FILES // 4), world.names() * named
    features = np.vstack([world.web(world.spoil(labels)), world.photos(world.each(shots))])
    features[list(changed)] *= -1
    labels[list(relabelled)] = 3
    roster = Roster.create(labels, world.each(shots), 4)
    roster = dataclasses.replace(roster, included=~np.isin(np.arange(len(roster)), held_out))
    contents = ["twin" if row in TWINS else str(row) for row in range(len(roster))]
    catalogue = Catalogue(
        class_names=tuple("abcd"),
        roles=roster.roles,
        paths=contents,
        labels=roster.labels,
        read_content=contents.__getitem__,
        read_contents=lambda: contents,
    )
    readable, widths = np.ones(len(roster), bool), np.array([world.width])
    encoded = Encoded(features.astype(np.float16), widths, np.ones(1), readable, names, names[:0])
    conclusion, _ = conclude(
        encoded, catalogue, obey(roster, answers), answers, COPIES, SETTINGS, classifies=True
    )
    return conclusion.judgement.scores


@pytest.mark.parametrize(
    ("change", "lasts"),
    [
        ({}, True),
        ({"shots": 3}, True),
        ({"named": False}, True),
        ({"answers": {5: OUTLIER, 6: 0, 7: 2, FILES: OUTLIER}}, True),
        ({"answers": {TWINS[0]: OUTLIER}}, False),
        ({"answers": {1: OUTLIER}}, False),
        ({"changed": [9]}, False),
        ({"relabelled": [9]}, False),
        ({"held_out": [9]}, False),
    ],
)
def test_the_space_lasts_until_the_web_files_change(tmp_path, monkeypatch, change, lasts):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    computed = scores(**change)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "used"))
    scores()
    with mock.patch.object(lasting_space, "fit_geometry", wraps=lasting_space.fit_geometry) as fit:
        np.testing.assert_array_equal(scores(**change), computed)
    assert fit.called != lasts
