"""Which class a file shows, given sources of evidence and the folder that it lies in.

Shapes: N files, C classes, k candidate classes for each file with its label first, m sources.
"""

import numpy as np
import scipy.optimize
from scipy.special import expit, logit, softmax

from fopro_jax.recipe.constants import FEW, NOISE, PAIR_COUNT, TEMPERATURE, WEIGHT_SPREAD

_MOST_SCORES = 2**19


def stack_sources(*sources: np.ndarray) -> np.ndarray:
    """Eq 5: m of [N, k] -> [N, k, m]. Where a class lacks a source, its others stand in."""
    scores = np.stack([one for one in sources if not np.isnan(one).all()] or [sources[0]], axis=2)
    if (is_missing := np.isnan(scores)).any():
        means = np.nansum(scores, axis=2) / np.maximum(np.sum(~is_missing, axis=2), 1)
        np.copyto(scores, means[..., None], where=is_missing, casting="same_kind")
    return scores


def fit_weights(
    scores: np.ndarray, likelihoods: np.ndarray, counts: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Eq 6: argmax over a of sum_i counts_i log sum_c softmax(scores_i a)_c likelihoods_ic.

    Each weight is log-normal about its `prior` [m]. [N, k, m], [N, k], [N] -> [m].
    """
    rows = slice(None, None, 1 + likelihoods.size // _MOST_SCORES)
    scores, likelihoods, counts = scores[rows], likelihoods[rows], counts[rows]
    flat = scores.reshape(-1, len(prior))

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        weights, departures = np.exp(logs), (logs - np.log(prior)) / WEIGHT_SPREAD
        chances = softmax((flat @ weights.astype(np.float32)).reshape(likelihoods.shape), axis=1)
        joint = chances * likelihoods
        evidence = joint.sum(axis=1, keepdims=True) + 1e-30
        slopes = weights * (((joint / evidence - chances) * counts[:, None]).ravel() @ flat)
        value = departures @ departures / 2 - float(counts @ np.log(evidence[:, 0]))
        return value, departures / WEIGHT_SPREAD - slopes

    best = scipy.optimize.minimize(
        loss, np.log(prior), jac=True, method="L-BFGS-B", options={"maxiter": 10, "ftol": 1e-5}
    )
    return np.exp(best.x).astype(np.float32)


def among_candidates(likelihoods: np.ndarray, classes: int) -> np.ndarray:
    """Eq 6's T for k of C classes. Else misfiling seems so rare that vague weights win."""
    factor = max(classes - 1, 1) / max(likelihoods.shape[1] - 1, 1)
    return np.hstack([likelihoods[:, :1], np.minimum(factor * likelihoods[:, 1:], NOISE)])


def uniform_noise(is_label: np.ndarray, rate: float, classes: int) -> np.ndarray:
    """P(label | class), if a file that is misfiled goes to any other folder alike."""
    return np.where(is_label, 1 - rate, rate / max(classes - 1, 1)).astype(np.float32)


def transitions(candidates: np.ndarray, shares: np.ndarray, classes: int) -> np.ndarray:
    """Eq 7: P(its label | each candidate) [N, k], from the other files' `shares` [N, k].

    Labellers and encoders share errors, so the rate is twice what the shares show.
    """
    others, moved = candidates[:, 1:], shares[:, 1:]
    pairs = others * classes + candidates[:, :1]
    counts = np.bincount(pairs.ravel(), moved.ravel(), classes**2).astype(np.float32)
    totals = counts.reshape(classes, classes).sum(axis=1) + PAIR_COUNT * (classes - 1)
    rate = min(NOISE, 2 * float(moved.sum() + FEW * NOISE) / float(shares.sum() + FEW))
    rest = rate * (counts[pairs] - moved + PAIR_COUNT) / (totals[others] - moved)
    return np.insert(rest, 0, 1 - rate, axis=1)


def tempered(shares: np.ndarray) -> np.ndarray:
    """Eq 15: the log odds of the label are divided. The other classes keep their proportions."""
    own = expit(logit(np.clip(shares[:, :1].astype(float), 1e-12, 1 - 1e-7)) / TEMPERATURE)
    others = shares[:, 1:] / (shares[:, 1:].sum(axis=1, keepdims=True) + 1e-30)
    return np.hstack([own, (1 - own) * others], dtype=np.float32)
