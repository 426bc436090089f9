"""Finds a bad query: a cluster in a folder that agrees with itself, but is not the class.

Each folder is split into a few looks. A look is off topic if the shots clearly prefer another,
and if it differs from that one in ways that no other folder shows. A second look of a true class,
such as shorts worn and shorts laid flat, differs in ways that other folders share.
Shapes are as in `whitening`, with L looks per folder.
"""

import numpy as np

from fopro_jax.webly.whitening import (
    FOLDS,
    Moments,
    add_moments,
    mean_variance,
    unit_rows,
    whitening_matrix,
)

MIN_LOOK_SIZE = 8
# In standard deviations of the similarity between a shot and any look.
MIN_SUPPORT = 2.0
# Squared distances, as multiples of a typical class's from the other folders.
MIN_DISTANCE, MIN_NOVELTY = 1.75, 1.25
_SHOT_RIDGE, _NOVELTY_RIDGE = 10.0, 0.3
_STARTS, _ROUNDS = 4, 10


def split_into_looks(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Spherical k-means, the best of a few starts. [N, D] -> int[N]."""
    count = min(count, len(features))
    best_fit, best = -np.inf, np.zeros(len(features), int)
    for _ in range(_STARTS):
        centres = features[rng.choice(len(features), count, replace=False)]
        for _ in range(_ROUNDS):
            looks = np.argmax(features @ centres.T, axis=1)
            centres = unit_rows(np.eye(count, dtype=np.float32)[looks].T @ features)
        if (fit := np.sum(features * centres[looks])) > best_fit:
            best_fit, best = fit, looks
    return best


def off_topic(
    features: np.ndarray,
    labels: np.ndarray,
    shots: np.ndarray,
    shot_labels: np.ndarray,
    classes: int,
    count: int,
    seed: int,
) -> np.ndarray:
    """bool[N]: the web images in off-topic looks, of `count` looks per folder."""
    if count < 2 or len(np.unique(shot_labels)) < 2 or len(np.unique(labels)) < 2:
        return np.zeros(len(labels), bool)
    rng, looks = np.random.default_rng(seed), np.zeros(len(labels), int)
    means = np.zeros((classes, count, features.shape[1]), np.float32)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        looks[rows] = split_into_looks(features[rows], count, rng)
        shares = np.eye(count, dtype=np.float32)[looks[rows]]
        means[label] = shares.T @ features[rows] / np.maximum(shares.sum(axis=0), 1)[:, None]
    sizes = np.bincount(labels * count + looks, minlength=classes * count).reshape(classes, count)

    parts = [_pooled(features[labels % FOLDS == fold]) for fold in range(FOLDS)]
    distances, novelty = _strangeness(features, labels, looks, means, sizes, parts)
    chosen, rejected = _shots_choice(means, sizes, shots, shot_labels, add_moments(parts))
    from_chosen = np.where(chosen[:, None, :], distances, np.inf).min(axis=2)
    strangeness = np.minimum(from_chosen / MIN_DISTANCE, novelty / MIN_NOVELTY)
    strangeness[chosen | ~rejected | (sizes < MIN_LOOK_SIZE)] = 0
    # A bad query often fills several looks, so one that is found halves the bar for its folder.
    bar = np.where(strangeness.max(axis=1, keepdims=True) > 1, 0.5, 1)
    return (strangeness > bar)[labels, looks]


def _pooled(features: np.ndarray) -> Moments:
    return Moments.of(features, np.ones((len(features), 1), np.float32))


def _shots_choice(
    means: np.ndarray, sizes: np.ndarray, shots: np.ndarray, shot_labels: np.ndarray, web: Moments
) -> tuple[np.ndarray, np.ndarray]:
    """bool[C, L] twice: the looks that shots point to, and those that they clearly reject."""
    covariance = web.covariance()
    matrix = whitening_matrix(covariance, _SHOT_RIDGE * mean_variance(covariance))
    # Each side is centred on its own mean, which takes out what all real photos have in common.
    looks = unit_rows((means - web.means()) @ matrix)
    shots = unit_rows((shots - shots.mean(axis=0)) @ matrix)
    spread = np.std(shots @ looks[sizes > 0].T) + 1e-6
    chosen, rejected = np.zeros(sizes.shape, bool), np.zeros(sizes.shape, bool)
    for label in np.unique(shot_labels):
        support = shots[shot_labels == label] @ looks[label].T / spread
        support[:, sizes[label] == 0] = -np.inf
        if sizes[label].any():
            average = support.mean(axis=0)
            chosen[label, average.argmax()] = True
            chosen[label, support.argmax(axis=1)[support.max(axis=1) > MIN_SUPPORT]] = True
            rejected[label] = average < min(average.max() - MIN_SUPPORT, MIN_SUPPORT)
    return chosen, rejected


def _strangeness(
    features: np.ndarray,
    labels: np.ndarray,
    looks: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    parts: list[Moments],
) -> tuple[np.ndarray, np.ndarray]:
    """Squared distances between a folder's looks [C, L, L], and from the other folders [C, L].

    They are whitened by the other folders alone, and corrected for the noise in a small mean.
    """
    whole = add_moments(parts)
    ridge = _NOVELTY_RIDGE * mean_variance(whole.covariance())
    whitened, squares = np.zeros_like(means), np.zeros(sizes.shape)
    for fold, part in enumerate(parts[: len(means)]):
        others, rows = whole.without(part), labels % FOLDS == fold
        centre, matrix = others.means(), whitening_matrix(others.covariance(), ridge)
        whitened[fold::FOLDS] = (means[fold::FOLDS] - centre) @ matrix
        lengths = np.sum(np.square((features[rows] - centre) @ matrix), axis=1)
        np.add.at(squares, (labels[rows], looks[rows]), lengths)
    products = whitened @ whitened.swapaxes(1, 2)
    lengths = np.diagonal(products, axis1=1, axis2=2)
    noise = (squares / np.maximum(sizes, 1) - lengths) / np.maximum(sizes - 1, 1)
    novelty = np.where(sizes > 1, lengths - noise, 0)
    distances = novelty[:, :, None] + novelty[:, None, :] - 2 * products
    typical = np.quantile(novelty.max(axis=1)[sizes.any(axis=1)], 0.5, method="lower")
    return distances / max(typical, 1e-6), novelty / max(typical, 1e-6)
