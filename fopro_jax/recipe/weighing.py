"""How far to trust each source of evidence about classes, by maximum likelihood."""

import numpy as np
import scipy.optimize

from fopro_jax.recipe.threads import one_thread

_MOST_ROWS, _MOST_SCORES = 20_000, 2**20


def fit_weights(
    scores: np.ndarray,
    likelihoods: np.ndarray,
    prior: np.ndarray,
    spread: float | np.ndarray,
    is_used: np.ndarray | None = None,
) -> np.ndarray:
    """argmax over w > 0 of sum_i log sum_t softmax(scores_i w)_t P(label_i | t), with a prior.

    Args:
        scores: [N, k, S], from each of S sources for each of k classes.
        likelihoods: [N, k], of the label that each row has, if it showed that class.
        prior: [S], the median of each weight, which is log-normal with deviation `spread`.
        is_used: bool[N], the rows to go by, if not all.
    """
    rows = np.arange(len(scores)) if is_used is None else np.flatnonzero(is_used)
    rows = rows[:: 1 + len(rows) // min(_MOST_ROWS, _MOST_SCORES // scores.shape[1])]
    # NumPy is fastest with the long axis last.
    scores, likelihoods = (np.array(x[rows].T, float, order="C") for x in (scores, likelihoods))
    likelihoods += 1e-30

    def loss(departure: np.ndarray) -> tuple[float, np.ndarray]:
        weights = prior * np.exp(spread * departure)
        logits = np.tensordot(weights, scores, 1)
        odds = np.exp(logits - logits.max(axis=0))
        joint = odds * likelihoods
        total, evidence = odds.sum(axis=0), joint.sum(axis=0)
        slope = np.tensordot(scores, joint / evidence - odds / total) * weights * spread
        return departure @ departure / 2 - np.log(evidence / total).sum(), departure - slope

    start, bounds = np.zeros(len(prior)), [(-8, 4)] * len(prior)
    with one_thread():
        best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return prior * np.exp(spread * best.x)
