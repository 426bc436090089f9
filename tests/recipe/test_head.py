"""A head's scores, against a version written with loops."""

import numpy as np
import pytest
from scipy.stats import norm

from fopro_jax.recipe.head import Anchors, Head, Threshold, Weights, numbers
from tests.recipe.world import unit


def draw_head(rng):
    """Three classes with folders, one of them unnamed. Then three lone ones: with a name and
    photos, with only a name, and with only photos."""
    prototypes, names = unit(rng.normal(size=(2, 6, 5)))
    prototypes[4] = names[2] = names[5] = 0
    centre, nuisance = numbers(rng.normal(size=5), 0.3 * rng.normal(size=(2, 5)))
    return Head(
        projection=rng.normal(size=(5, 5)).astype(np.float32),
        anchors=Anchors(centre, nuisance, prototypes, np.arange(6) > 2, *numbers(rng.random())),
        names=names,
        name_centre=unit(rng.normal(size=5)),
        weights=Weights(*numbers(20 * rng.random(2), *rng.random(3), 50 * rng.random())),
        log_priors=rng.normal(size=6).astype(np.float32),
        threshold=Threshold(*numbers(*5 * rng.random(2), *rng.random(2))),
    )


def by_hand(head, x):
    anchors, weights, threshold = head.anchors, head.weights, head.threshold
    point = x @ head.projection - anchors.centre
    point = unit(point - sum(q * (q @ point) for q in anchors.nuisance))
    scores, words, shares = [], [], []
    for prototype, name, is_lone in zip(
        anchors.prototypes, head.names, anchors.is_lone, strict=True
    ):
        advantage = anchors.lone_advantage if is_lone else 0
        image = point @ prototype * (1 - weights.lone_discount * advantage)
        words.append(
            (x - head.name_centre) @ name if name.any() else weights.name_per_image * image
        )
        scores.append(weights.cosines @ [image, words[-1]])
        shares.append(0 if not name.any() else advantage if prototype.any() else 1)
    rivals = [0, 1, 2, 3, 5]
    best_score, best_word = (max(values[k] for k in rivals) for values in (scores, words))
    scores = [
        (1 - share) * score
        + share * (best_score + weights.name_lead * (word - best_word - weights.name_margin))
        for score, word, share in zip(scores, words, shares, strict=True)
    ]
    bar = norm.ppf(threshold.strictness, threshold.mean, threshold.deviation)
    bars = bar - anchors.is_lone * threshold.lone_leniency * abs(bar)
    return scores + head.log_priors, min(bars - scores) / threshold.deviation


@pytest.mark.parametrize("seed", range(5))
def test_the_answers_follow_from_the_stored_numbers_alone(seed):
    rng = np.random.default_rng(seed)
    head, features = draw_head(rng), unit(rng.normal(size=(8, 5)))
    expected = zip(*(by_hand(head, x) for x in features), strict=True)
    for found, wanted in zip(head.answer(features), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


def test_a_readout_decides_among_its_own_classes_and_the_others_lead_as_before():
    rng = np.random.default_rng(0)
    head, features, raw = draw_head(rng), unit(rng.normal(size=(8, 5))), rng.normal(size=(8, 7))
    readout = {"kernel": rng.normal(size=(7, 3)), "bias": rng.normal(size=3)}
    plain, logits = (
        head.answer(features)[0],
        head._replace(readout=readout).answer(features, raw=raw)[0],
    )
    np.testing.assert_allclose(logits[:, :3], raw @ readout["kernel"] + readout["bias"])
    leads = [x[:, 3:] - x[:, :3].max(axis=1, keepdims=True) for x in (plain, logits)]
    np.testing.assert_allclose(*leads, atol=1e-4)
