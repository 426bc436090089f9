"""How far to trust each source of evidence about classes, by maximum likelihood."""

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, logsumexp

from fopro_jax.recipe.threads import one_thread

_MOST_ROWS = 20_000


def fit_weights(
    scores: np.ndarray, likelihoods: np.ndarray, prior: np.ndarray, spread: float | np.ndarray
) -> np.ndarray:
    """argmax over w > 0 of sum_i log sum_t softmax(scores_i w)_t P(label_i | t), with a prior.

    Args:
        scores: [N, k, S], from each of S sources for each of k classes.
        likelihoods: [N, k], of the label that each row has, if it showed that class.
        prior: [S], the median of each weight, which is log-normal with deviation `spread`.
    """
    stride = 1 + len(scores) // _MOST_ROWS
    scores, logs = scores[::stride].astype(float), np.log(likelihoods[::stride] + 1e-30)

    def loss(departure: np.ndarray) -> tuple[float, np.ndarray]:
        weights = prior * np.exp(spread * departure)
        chances = log_softmax(scores @ weights, axis=1)
        evidence = logsumexp(chances + logs, axis=1, keepdims=True)
        surprise = np.exp(chances + logs - evidence) - np.exp(chances)
        slope = np.einsum("nk,nks->s", surprise, scores) * weights * spread
        return departure @ departure / 2 - evidence.sum(), departure - slope

    start, bounds = np.zeros(len(prior)), [(-8, 4)] * len(prior)
    with one_thread():
        best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return prior * np.exp(spread * best.x)
