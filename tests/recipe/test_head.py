"""A head's matrices, against the formulas written with loops."""

import jax
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from fopro_jax.recipe import constants as k
from fopro_jax.recipe.classifier import domain_shift, first_channels, to_head, with_photos
from fopro_jax.recipe.junk import reliability
from fopro_jax.recipe.self_training import with_guesses, worth_labelling
from tests.recipe.world import World, accuracy, fit, unit


@pytest.fixture(scope="module")
def mixed():
    """Statistics and queries. Class 0 has no name, 1 no photo, and 5 no folder."""
    world = World(6, spread=2)
    labels, blanks = np.repeat(np.arange(5), 30), world.directions(3)
    rows = world.rows(world.web(world.spoil(labels)), labels, np.repeat([0, 2, 3, 4, 5], 3))
    names = world.names() * (np.arange(6) > 0)[:, None]
    known = fit(rows, names, np.arange(1.0, 7), blanks=blanks).statistics
    return known, np.vstack([world.exam(4)[0], world.around(world.directions(8)), blanks])


def by_hand(known, x):
    web, photos = known.web, known.photos
    origin = web.centre + domain_shift(web, photos)
    *scores, junk = (x - origin) @ with_photos(web, photos, known.photo_weight, origin)
    logits, familiarities, centroids = [], [], list(web.means[web.files > 0])

    def cosine(photo, label, without=0):
        own = photos.take(photos.labels == label)
        return unit(photo) @ unit(web.means[label] + own.weights @ own.features - without)

    level = np.mean([cosine(y, label, y) for y, label, _ in zip(*photos, strict=True)])
    for label, name in enumerate(known.names):
        score, own = scores[label] / web.margin, photos.take(photos.labels == label)
        word = name @ (x - origin) if name.any() else web.name_margin * score
        if name.any():
            by_name = reliability(web.name_margin) * word / web.name_margin
            score += (by_name - score) / (1 + web.files[label] + own.weights.sum())
        logits.append(known.source_weights @ [score, word] + known.log_priors[label])
        familiarities.append(score + k.UNKNOWN_NAME_WEIGHT * (word - web.name_levels[label]))
        familiarities[-1] += k.CLOSENESS_WEIGHT * (cosine(x, label) - level) * bool(len(own.labels))
        centroids += [own.weights @ own.features] * bool(len(own.labels))
    bar = norm.ppf(known.strictness, known.known_mean, known.known_deviation)
    return logits, max(
        (bar - familiarities[np.argmax(logits)]) / known.known_deviation,
        (junk + web.targets[-1] - 0.5) / known.known_deviation,
        k.IMAGE_WEIGHT * (max(unit(known.blanks) @ x) - max(unit(np.array(centroids)) @ x)),
    )


def test_19_22_23_and_25_the_matrices_give_what_the_formulas_do(mixed):
    known, features = mixed
    expected = zip(*(by_hand(known, x) for x in features), strict=True)
    for found, wanted in zip(to_head(known).answer(features), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


def test_numpy_and_jax_agree(mixed):
    head, features = to_head(mixed[0]), mixed[1]
    for found, wanted in zip(jax.jit(head.answer)(features), head.answer(features), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_photo_of_a_removed_class_is_unknown():
    world = World()
    head, (features, truth) = fit(world.scrape(shots=4), world.names()).head, world.exam()
    is_unknown = head.answer(features, np.arange(8) > 0)[1] > 0
    assert is_unknown[truth == 0].mean() > 0.9
    assert is_unknown[truth > 0].mean() < 0.1


def test_24_the_surer_half_of_each_class_joins_the_photos():
    world = World(4)
    known, (pool, truth) = fit(world.scrape(shots=2)).statistics, world.exam(10)
    photos = with_guesses(known, pool).photos
    np.testing.assert_array_equal(photos.features[:8], known.photos.features)
    guesses = photos.take(slice(8, None))
    taken = (guesses.features @ pool.T).argmax(axis=1)
    assert guesses.labels.tolist() == truth[taken].tolist() == world.each(5).tolist()
    sureness = softmax(to_head(known).logits(pool), axis=1).max(axis=1)
    assert sureness[taken].mean() > np.delete(sureness, taken).mean()
    np.testing.assert_allclose(guesses.weights, k.GUESS_WEIGHT * sureness[taken], rtol=0.05)


def test_close_calls_are_asked_first_in_turns_and_strangers_last():
    firsts, likeliest = np.array([0.95, 0.6, 0.55, 0.7, 0.5]), np.array([2, 0, 0, 1, 1])
    order = worth_labelling(likeliest, np.column_stack([1 - firsts, firsts]), firsts > 0.5)
    assert order.tolist() == [2, 3, 1, 0, 4]


def test_fewer_channels_cost_little_and_all_of_them_nothing():
    world = World(spread=2)
    fitted, (features, truth) = fit(world.scrape(shots=4), world.names()), world.exam()
    narrow, same = (first_channels(fitted.statistics, width) for width in (128, 192))
    whitened = features @ fitted.statistics.web.projection
    np.testing.assert_allclose(
        features[:, :128] @ narrow.web.projection, whitened[:, :128], 0, 1e-4
    )
    assert accuracy(to_head(narrow), features[:, :128], truth) > 0.9
    np.testing.assert_allclose(
        to_head(same).logits(features), fitted.head.logits(features), 0, 1e-3
    )
