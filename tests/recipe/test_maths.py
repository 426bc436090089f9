"""Each formula beside a plain, slow version of it."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from scipy.special import softmax

from fopro_jax.recipe import anchoring, belonging, judging, neighbours, slips
from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.estimate import wilson
from fopro_jax.recipe.fitting import scatter_within
from fopro_jax.recipe.likeness import fit_space
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.weighing import fit_weights
from fopro_jax.recipe.whitening import whitening_matrix
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import unit


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("classes", [5, 70])
def test_held_out_cosines_are_those_of_a_fit_without_the_file(rng, classes):
    features, shares = unit(rng.normal(size=(30, 8))), rng.random((30, 3))
    space = fit_space(Rows.create(features, np.zeros(30), np.zeros(30, int), classes))
    points = unit((features - space.centre) @ space.projection)
    candidates, dense = np.argsort(rng.random((30, 5)), axis=1)[:, :3], np.zeros((30, 5))
    np.put_along_axis(dense, candidates, shares, axis=1)
    expected = [
        unit(np.delete(dense, i, 0).T @ np.delete(points, i, 0))[candidates[i]] @ points[i]
        for i in range(30)
    ]
    found = space.held_out_cosines(candidates, shares, classes)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_neighbours_are_the_nearest_that_count(rng):
    points, counts = unit(rng.normal(size=(1100, 16))), rng.random(1100) < 0.8
    table = np.where(counts & ~np.eye(1100, dtype=bool), points @ points.T, -1)
    exact, found = np.argsort(-table, axis=1)[:, :3], neighbours.find_neighbours(points, counts, 3)
    assert np.mean(found.rows == exact) > 0.999
    squares = np.take_along_axis(table, exact, axis=1) ** 2
    np.testing.assert_allclose(found.weights, squares / squares.sum(1, keepdims=True), atol=1e-3)


def test_the_scatter_is_about_means_that_need_not_be_the_samples_own(rng):
    features, means = rng.normal(size=(40, 6)), rng.normal(size=(5, 6))
    candidates, shares = rng.integers(0, 5, (40, 2)), rng.random((40, 2))
    gaps = features[:, None] - means[candidates]
    expected = np.einsum("nk,nkd,nke->de", shares, gaps, gaps) / shares.sum()
    found = scatter_within(features, candidates, shares, means)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_whitening_and_damping_are_inverse_square_roots(rng):
    strays = rng.normal(size=(4, 10)).astype(np.float32)
    inverse = np.linalg.inv(np.eye(10) + strays.T @ strays)
    matrix = whitening_matrix(strays.T @ strays, 1.0)
    np.testing.assert_allclose(matrix @ matrix.T, inverse, atol=1e-5)
    damped = anchoring.damp(np.eye(10), anchoring.nuisance_directions(strays))
    np.testing.assert_allclose(damped, scipy.linalg.sqrtm(inverse), atol=1e-5)


def test_photos_like_the_web_show_no_gap_and_no_shift(rng):
    noise, weights, shift = rng.normal(size=(40, 200)), np.full(40, 1 / 40), rng.normal(size=200)
    assert anchoring.domain_gap(200, noise, weights) < 0.05
    assert anchoring.domain_gap(200, 2 * noise, weights) == pytest.approx(0.75, abs=0.03)
    assert np.linalg.norm(anchoring.common_shift(200, noise, weights)) < 0.5
    assert np.linalg.norm(anchoring.common_shift(200, noise + shift, weights) - shift) < 2.6


def test_fitted_weights_are_those_that_drew_the_labels(rng):
    scores, weights = rng.normal(size=(8000, 4, 2)), np.array([2.0, 0.5])
    shown = np.argmax(scores @ weights + rng.gumbel(size=(8000, 4)), axis=1)
    labels = np.where(rng.random(8000) < 0.2, (shown + rng.integers(1, 4, 8000)) % 4, shown)
    found = fit_weights(scores, slips.even_slips(0.2, 4)[labels], np.ones(2), 1.0)
    np.testing.assert_allclose(found, weights, rtol=0.15)


def test_fitted_slips_are_those_that_drew_the_labels(rng):
    table, shown = softmax(3 * np.eye(3) + rng.normal(size=(3, 3)), 1), rng.integers(0, 3, 9000)
    labels = np.argmax(np.log(table)[shown] + rng.gumbel(size=(9000, 3)), axis=1)
    candidates = (labels[:, None] + np.arange(3)) % 3
    found = slips.fit_slips(candidates, 1.0 * (candidates == shown[:, None]), 3)
    np.testing.assert_allclose(found, table[candidates, labels[:, None]], atol=0.03)


@pytest.mark.parametrize("junk", [0, 0.4])
def test_the_standing_of_right_files_is_standard_normal_beside_any_junk(rng, junk):
    classes, is_junk = rng.integers(0, 4, 8000), rng.random(8000) < junk
    values = 0.3 * (rng.normal(size=8000) + classes - 6 * is_junk)[:, None]
    limits, floors = np.full((2, 1), np.nan), np.full(8000, -np.inf)
    measures = belonging.Measures(values, limits, np.ones((1, 1)), np.ones(1, bool), 0, floors)
    core = belonging.first_core(measures, classes) * 1.0
    for _ in range(30):
        standing = belonging.standing(measures, classes, core)
        core = belonging.core_weights(measures, standing)
    assert standing[~is_junk].mean() == pytest.approx(0, abs=0.06)
    assert standing[~is_junk].std() == pytest.approx(1, abs=0.06)


def test_wilsons_interval_is_scipys(rng):
    count = int(rng.integers(2, 200))
    for right in (0, count // 3, count):
        expected = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
        np.testing.assert_allclose(wilson(right / count, count), expected, atol=1e-4)


def test_ranks_in_a_class(rng):
    values, labels = rng.random(50), rng.integers(0, 4, 50)
    expected = [np.sum(values[labels == k] < x) for x, k in zip(values, labels, strict=True)]
    assert ranks_in_class(values, labels).tolist() == expected


def test_calibration_error_is_the_gap_between_scores_and_outcomes(rng):
    scores = rng.uniform(0.2, 1, 50_000)
    assert calibration_error(scores, rng.random(50_000) < scores) < 0.01
    assert calibration_error(scores, rng.random(50_000) < scores - 0.2) == pytest.approx(
        0.2, abs=0.01
    )


def test_tempering_divides_the_log_odds_of_the_label_alone():
    shares = np.random.default_rng(0).dirichlet(np.ones(4), 20).astype(np.float32)
    tempered = judging._tempered(shares)
    expected = scipy.special.logit(shares[:, 0]) / judging._TEMPERATURE
    np.testing.assert_allclose(scipy.special.logit(tempered[:, 0]), expected, atol=1e-4)
    np.testing.assert_allclose(tempered.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(tempered[:, 1] / tempered[:, 2], shares[:, 1] / shares[:, 2], 1e-4)
    np.testing.assert_array_equal(judging._tempered(np.eye(3)), np.eye(3))
