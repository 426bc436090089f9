"""Finds a bad query: a cluster in a folder that agrees with itself, but is not the class.

Each folder is split into a few looks. A look is off topic if the shots clearly prefer another,
and if it differs from that one in ways that no other folder shows. A second look of a true class,
such as shorts worn and shorts laid flat, differs in ways that other folders share.
Shapes are as in `whitening`, with L looks per folder.
"""

import numpy as np

from fopro_jax.recipe.covariance import mean_variance, whitening_matrix
from fopro_jax.vectors import unit_rows
from fopro_jax.webly.whitening import FOLDS, Moments, add_moments

MIN_LOOK_SIZE = 8
# In standard deviations of the similarity between a shot and any look.
MIN_SUPPORT = 2.0
# Squared distances, as multiples of a typical class's from the other folders.
MIN_DISTANCE, MIN_NOVELTY = 1.75, 1.25
RIVAL_NOVELTY, RIVAL_KINSHIP, RIVAL_SHARE = 0.6, 0.06, 0.3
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
    products = _products(features, labels, looks, means, sizes, parts)
    chosen, rejection = _shots_choice(means, sizes, shots, shot_labels, add_moments(parts))
    rejection *= ~chosen & (sizes >= MIN_LOOK_SIZE)
    # A single shot can show only one look, so its silence about another counts for half.
    rejection[np.bincount(shot_labels, minlength=classes) == 1] /= 2
    found = _foreign(products, chosen, rejection) | _rivals(products, chosen, rejection == 1, sizes)
    return found[labels, looks]


def _foreign(products: np.ndarray, chosen: np.ndarray, rejection: np.ndarray) -> np.ndarray:
    """bool[C, L]: far from the chosen looks, and stranger to the other folders than a class is."""
    novelty = np.diagonal(products, axis1=1, axis2=2)
    distances = novelty[:, :, None] + novelty[:, None, :] - 2 * products
    from_chosen = np.where(chosen[:, None, :], distances, np.inf).min(axis=2)
    strangeness = rejection * np.minimum(from_chosen / MIN_DISTANCE, novelty / MIN_NOVELTY)
    # A bad query often fills several looks, so one that is found halves the bar for its folder.
    return strangeness > np.where(strangeness.max(axis=1, keepdims=True) > 1, 0.5, 1)


def _rivals(
    products: np.ndarray, chosen: np.ndarray, suspect: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """bool[C, L]: much of a folder, as distinct as a class, and no kin of the chosen looks."""
    novelty = np.maximum(np.diagonal(products, axis1=1, axis2=2), 1e-6)
    cosines = products / np.sqrt(novelty[:, :, None] * novelty[:, None, :])
    kinship = np.where(chosen[:, None, :], cosines, -1).max(axis=2)
    rivals = suspect & (novelty > RIVAL_NOVELTY) & (kinship < RIVAL_KINSHIP)
    return rivals & (np.sum(rivals * sizes, axis=1) > RIVAL_SHARE * sizes.sum(axis=1))[:, None]


def _pooled(features: np.ndarray) -> Moments:
    return Moments.of(features, np.ones((len(features), 1), np.float32))


def _shots_choice(
    means: np.ndarray, sizes: np.ndarray, shots: np.ndarray, shot_labels: np.ndarray, web: Moments
) -> tuple[np.ndarray, np.ndarray]:
    """The looks that shots point to, bool[C, L], and how clearly they reject each, from 0 to 1."""
    covariance = web.covariance()
    matrix = whitening_matrix(covariance, _SHOT_RIDGE * mean_variance(covariance))
    # Each side is centred on its own mean, which takes out what all real photos have in common.
    looks = unit_rows((means - web.means()) @ matrix)
    shots = unit_rows((shots - shots.mean(axis=0)) @ matrix)
    spread = np.std(shots @ looks[sizes > 0].T) + 1e-6
    # Among few classes, even a perfect match lies few deviations out.
    clear = min(MIN_SUPPORT, 0.7 * np.sqrt(len(np.unique(shot_labels)) - 1))
    chosen, rejection = np.zeros(sizes.shape, bool), np.zeros(sizes.shape)
    for label in np.unique(shot_labels):
        support = shots[shot_labels == label] @ looks[label].T / spread
        support[:, sizes[label] == 0] = -np.inf
        if sizes[label].any():
            average = support.mean(axis=0)
            chosen[label, average.argmax()] = True
            chosen[label, support.argmax(axis=1)[support.max(axis=1) > clear]] = True
            lead = np.minimum((average.max() - average) / clear, 1)
            rejection[label] = lead**4 * (average < clear)
    return chosen, rejection


def _products(
    features: np.ndarray,
    labels: np.ndarray,
    looks: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    parts: list[Moments],
) -> np.ndarray:
    """[C, L, L]: inner products of a folder's looks, centred and whitened by other folders alone.

    The diagonal, a look's novelty, is corrected for the noise in a small mean. A typical class's
    is 1.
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
    typical = np.quantile(novelty.max(axis=1)[sizes.any(axis=1)], 0.5, method="lower")
    products = np.where(np.eye(sizes.shape[1], dtype=bool), novelty[:, None], products)
    return products / max(typical, 1e-6)
