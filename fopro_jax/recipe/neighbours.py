"""What lies near a photo: the images that pulled it to a class, or others of a new kind.

Shapes are as in `classifier`, with N images of the run and U unlabelled photos.
"""

import numpy as np

from fopro_jax.recipe.classifier import Web
from fopro_jax.recipe.constants import ALPHA, ROUNDS
from fopro_jax.recipe.head import Head
from fopro_jax.recipe.streaming import Features, read, sample
from fopro_jax.vectors import unit_rows

_PULLS, _MOST_SEARCHED = 4, 2048
_FEWEST_ALIKE, _MOST_SEEDS = 4, 16


def strongest_pulls(
    web: Web, features: Features, labels: np.ndarray, photos: np.ndarray, answers: np.ndarray
) -> list[list[int]]:
    """For each photo [B, D], the rows of its class in `answers` that add most to its score.

    By Eq 2, row i adds z_i . z, in proportion. `labels` int[N] are those that trained.
    """
    directions = (photos - web.centre) @ web.projection @ web.projection.T
    pulls: list[list[int]] = [[] for _ in answers]
    for label in np.unique(answers):
        rows = sample(np.flatnonzero(labels == label), _MOST_SEARCHED)
        places = np.flatnonzero(answers == label)
        best = np.argsort(-directions[places] @ read(features, rows).T, axis=1)[:, :_PULLS]
        for place, own in zip(places, rows[best].tolist(), strict=True):
            pulls[place] = own
    return pulls


def new_kinds(head: Head, pool: np.ndarray, known: np.ndarray) -> list[np.ndarray]:
    """Groups of the photos [U, D] that are alike and mostly unknown, the largest first.

    This is DP-means beside the classes' centroids: a member is nearer to its group than to any of
    them, and as near as the images `known` [any, D] are to theirs.
    """
    centroids, is_unknown = unit_rows(head.centroids.T), head.answer(pool)[1] > 0
    pool, known = unit_rows(pool), unit_rows(known)
    least = np.quantile((known @ centroids.T).max(axis=1), ALPHA / 5)
    rivals, groups = np.maximum((pool @ centroids.T).max(axis=1), least), []
    is_free, is_seed = np.ones(len(pool), bool), is_unknown.copy()
    for _ in range(_MOST_SEEDS):
        if len(seeds := np.flatnonzero(is_seed & is_free)) < _FEWEST_ALIKE - 1:
            break
        likeness = pool[seeds] @ pool[seeds].T
        densest = np.sort(likeness, axis=1)[:, 1 - _FEWEST_ALIKE].argmax()
        members = seeds[np.argsort(-likeness[densest])[: _FEWEST_ALIKE - 1]]
        is_seed[members] = False
        for _ in range(ROUNDS):
            total = pool[members].sum(axis=0)
            others = total - np.isin(np.arange(len(pool)), members)[:, None] * pool
            members = np.flatnonzero(is_free & (np.sum(pool * unit_rows(others), axis=1) > rivals))
        if len(members) >= _FEWEST_ALIKE and is_unknown[members].mean() >= 0.5:
            groups.append(members[np.argsort(-pool[members] @ total)])
            is_free[members] = False
    return sorted(groups, key=len, reverse=True)
