import functools

import jax
import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.fewshot import lrdc, metric, mixing
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.methods import METHODS

D, WAYS, SHOTS = 16, 3, 2
_rng = np.random.default_rng(0)
MEANS = 3 * _rng.random((8 + WAYS, D), np.float32)
NAMES = MEANS - MEANS.mean(0)
LABELS = np.arange(160) % 8
BASE = BaseClasses(MEANS[LABELS] + _rng.random((160, D), np.float32), LABELS, NAMES[:8], 8)
SUPPORT = MEANS[8:, None] + _rng.random((WAYS, SHOTS, D), np.float32)
TRUTH = np.arange(12) % WAYS
QUERIES = MEANS[8 + TRUTH] + _rng.random((12, D), np.float32)
KEY = np.zeros(2, np.uint32)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", METHODS)
def test_solves_an_easy_episode_with_each_query_alone(name):
    method = METHODS[name]
    config = load_config("fewshot", {"head.steps": 60, "head.learning_rate": 0.01})

    @jax.jit
    def scores(base_features, queries):
        fitted = method.fit and method.fit(BASE._replace(features=base_features), config)
        support = method.transform(fitted, SUPPORT.reshape(-1, D), config).reshape(SUPPORT.shape)
        episode = Episode(support, method.transform(fitted, queries, config), NAMES[8:])
        return method.classify(fitted, episode, KEY, config)

    together = np.asarray(scores(BASE.features, QUERIES))
    assert together.argmax(-1).tolist() == TRUTH.tolist()
    among_zeros = np.asarray(scores(BASE.features, QUERIES * (np.arange(12) < 1)[:, None]))
    np.testing.assert_allclose(among_zeros[0], together[0], atol=1e-5)
    assert np.isfinite(among_zeros).all()


def test_metric_methods_rank_as_their_definitions_do():
    rng = np.random.default_rng(1)
    support, queries = rng.random((WAYS, SHOTS, D), np.float32), rng.random((300, D), np.float32)
    mean, episode = BASE.features.mean(0) / 4, Episode(support, queries, None)

    def nearest(transform):
        return -np.linalg.norm(transform(queries)[:, None] - transform(support).mean(1), axis=-1)

    def standardise(x):
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)

    base = unit(BASE.features - mean)
    similarity = base @ unit(unit(support - mean).mean((0, 1)))
    top = np.argsort(-similarity)[:16]
    centre = unit(np.sqrt(similarity[top]) @ base[top])
    away = np.eye(D) - np.outer(centre, centre)
    definitions = {
        metric.protonet: nearest(lambda x: x),
        metric.zn: nearest(standardise),
        metric.meta_baseline: queries @ unit(support.mean(1)).T,
        metric.matchingnet: np.exp(np.einsum("qd,wkd->qwk", unit(queries), unit(support))).sum(-1),
        functools.partial(metric.simpleshot, mean): nearest(lambda x: unit(x - mean)),
        functools.partial(metric.tcpr, (mean, base), neighbour_share=0.1, power=0.5): (
            (queries - mean) @ away @ unit(unit((support - mean) @ away).mean(1)).T
        ),
    }
    for method, expected in definitions.items():
        assert jax.jit(method)(episode).argmax(-1).tolist() == expected.argmax(-1).tolist(), method


@pytest.mark.parametrize("regulariser", [mixing.mixup, mixing.cutmix])
def test_labels_mix_in_proportion_to_features(regulariser):
    values = np.float32([1, 10, 100, 1000])
    features = np.repeat(values[:, None], 32, axis=1)
    mixed, targets = map(np.asarray, jax.jit(regulariser)(KEY, features, np.eye(4)))
    np.testing.assert_allclose(mixed.mean(1), targets @ values, rtol=1e-4)
    assert ((targets > 0).sum(1) == 2).any()
    assert np.isin(mixed, values).all() == (regulariser is mixing.cutmix)


def test_cutout_zeroes_its_share_of_channels():
    features, targets = jax.jit(mixing.cutout)(KEY, np.ones((4, 32)), np.eye(4), 0.25)
    assert np.sum(features, 1).tolist() == [24] * 4
    np.testing.assert_array_equal(targets, np.eye(4))


def test_lrdc_samples_have_the_calibrated_mean_and_covariance():
    settings = load_config("fewshot", {"lrdc.power": 1}).lrdc
    shot = SUPPORT[0, :1]
    sample = jax.jit(
        lambda: lrdc.sample_calibrated(lrdc.fit_base(BASE, settings), shot, KEY, 8000, settings)
    )
    samples = np.asarray(sample())[0]
    classes = [BASE.features[label == LABELS] for label in range(8)]
    near = sorted(classes, key=lambda rows: np.linalg.norm(rows.mean(0) - shot))[:2]
    mean = (shot[0] + sum(rows.mean(0) for rows in near)) / 3
    covariance = sum(np.cov(rows.T, bias=True) for rows in near) / 2 + settings.spread
    np.testing.assert_allclose(samples.mean(0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(samples.T), covariance, atol=0.02)
