import jax
import numpy as np
import pytest

from fopro_jax.fewshot import posterior

_rng = np.random.default_rng(0)
NAMES = _rng.standard_normal((32, 3), np.float32)
MEANS = NAMES @ _rng.standard_normal((3, 10), np.float32)
LABELS = np.arange(300) % 30
FEATURES = MEANS[LABELS] + _rng.standard_normal((300, 10), np.float32) * np.linspace(0.2, 2, 10)
SETTINGS = posterior.Settings()


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def ridge(names, targets, asked):
    def kernel(a, b):
        return np.exp(unit(a) @ unit(b).T - 1) + 1

    system = kernel(names, names) + SETTINGS.ridge * np.eye(len(names))
    return kernel(asked, names) @ np.linalg.solve(system, targets)


def covariance(rows):
    plain = rows.T @ rows / len(rows)
    return plain + SETTINGS.shrinkage * np.trace(plain) / 10 * np.eye(10)


@pytest.mark.parametrize("shots", [1, 4])
def test_prototypes_are_the_gaussian_posterior_mean(shots):
    x = unit(np.sign(FEATURES) * np.abs(FEATURES) ** SETTINGS.power)
    x = unit(x - x.mean(0))
    means = np.stack([x[label == LABELS].mean(0) for label in range(30)])
    centred = means - means.mean(0)
    errors = np.concatenate(
        [
            centred[[out]]
            - ridge(np.delete(NAMES[:30], out, 0), np.delete(centred, out, 0), NAMES[[out]])
            for out in range(30)
        ]
    )
    between, within = SETTINGS.prior_scale * covariance(errors), covariance(x - means[LABELS])
    support = _rng.standard_normal((2, shots, 10))
    guess = means.mean(0) + ridge(NAMES[:30], centred, NAMES[30:])
    expected = guess + (support.mean(1) - guess) @ np.linalg.solve(
        between + within / shots, between
    )

    prior = posterior.fit_prior(FEATURES, LABELS, NAMES[:30], classes=30)
    axes = np.asarray(prior.axes)
    found = jax.jit(posterior.estimate_prototypes)(prior, support @ axes, NAMES[30:])
    np.testing.assert_allclose(axes.T @ within @ axes, np.eye(10), atol=2e-3)
    np.testing.assert_allclose(found, expected @ axes, atol=5e-3)


def test_base_prototypes_classify_projected_base_features():
    prior = posterior.fit_prior(FEATURES, LABELS, NAMES[:30], classes=30)
    score = jax.jit(lambda x: posterior.score(prior, posterior.project(prior, x), prior.prototypes))
    assert np.mean(np.argmax(score(MEANS[:30]), -1) == np.arange(30)) > 0.6


def test_names_that_predict_nothing_are_ignored():
    shuffled = NAMES[np.random.default_rng(1).permutation(30)]
    assert not np.any(posterior.fit_prior(FEATURES, LABELS, shuffled, classes=30).coefficients)


def test_base_classes_of_one_image_give_finite_prototypes():
    prior = posterior.fit_prior(FEATURES[:2], LABELS[:2], None, classes=2)
    estimate = jax.jit(
        lambda x: posterior.estimate_prototypes(prior, posterior.project(prior, x), None)
    )
    assert np.isfinite(estimate(FEATURES[2:4, None])).all()
