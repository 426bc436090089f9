import itertools

import jax
import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.fewshot import afr
from fopro_jax.fewshot.episodes import Episode


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    "settings", [{}, {"ways": 12, "shots": 2, "head.kind": "linear", "scaling.power": 0.6}]
)
def test_an_episode_matches_pytorch_over_several_steps(need, settings):
    need("torch")
    from benchmarks.afr_parity import differences

    gaps = differences(load_config("fewshot", {"head.steps": 10} | settings), d=48)
    assert gaps["loss"] < 1e-4
    assert gaps["scores"] < 1e-3
    assert gaps["weights"] < 1e-2


def test_contrastive_loss_is_equation_8():
    members = normal(3, 4, 6)
    h = members / np.linalg.norm(members, axis=-1, keepdims=True)
    total = 0
    for way, (i, j) in itertools.product(range(3), itertools.permutations(range(4), 2)):
        others = np.delete(h, way, axis=0).reshape(-1, 6)
        total -= h[way, i] @ h[way, j] / 0.2 - np.log(np.exp(others @ h[way, i] / 0.2).sum())
    assert jax.jit(afr.contrastive_loss)(members, 0.2) == pytest.approx(total / 12, rel=1e-4)


def test_related_classes_follow_names_or_else_features():
    prototypes = names = np.eye(4, dtype=np.float32)
    base = afr.BasePrototypes(None, prototypes, names)
    episode = Episode(prototypes[[[2], [3]]], None, names[[0, 1]])
    select = jax.jit(afr.select_related, static_argnums=2)
    assert select(base, episode, 1).argmax(-1).tolist() == [[0], [1]]
    assert select(base, episode._replace(names=None), 1).argmax(-1).tolist() == [[2], [3]]
    assert select(base, episode, 9).shape == (2, 4, 4)
