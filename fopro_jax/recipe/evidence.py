"""What the names, the trusted photos and the other files say of each web file's likely classes.

Shapes are as in `label_noise`, with D channels and U descriptions of what does not belong.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.constants import FEW
from fopro_jax.recipe.regression import Regression
from fopro_jax.recipe.rows import Photos, Rows
from fopro_jax.recipe.streaming import kernel, on_device, products, read, sample
from fopro_jax.vectors import is_nonzero, unit_rows

_FEWEST_CANDIDATES, _ENTRIES, _SAMPLE = 16, 2**20, 4096


class Evidence(NamedTuple):
    """An entry is NaN where a class lacks the source."""

    candidates: np.ndarray  # int[N, k], each file's label and then its likeliest other classes.
    name_logits: np.ndarray  # [N, k]
    name_leads: np.ndarray  # [N, k], over the mean of the other names.
    name_scores: np.ndarray  # [N, k], as Eq 5 takes them.
    likeness: np.ndarray  # [N, k], the cosine with a class's mean photo.
    unwanted_logits: np.ndarray  # [N, U]


def gather_evidence(
    regression: Regression, web: Rows, photos: Photos, names: np.ndarray, unwanted: np.ndarray
) -> Evidence:
    """Products with `names` [C, D] and `unwanted` [U, D] are in nats."""
    features, centre, is_named = web.features, regression.centre, is_nonzero(names)
    some = read(features, sample(np.arange(len(web)), _SAMPLE)) - centre
    folders = regression.solve(web.labels[:, None], np.ones((len(web), 1), "f"), web.classes)
    folders = unit_rows(folders.weights.T) @ regression.projection.T
    blend = sum(x / (np.std(some @ x.T) + 1e-6) for x in (names, folders))
    count = min(web.classes, max(_FEWEST_CANDIDATES, _ENTRIES // len(web)))
    # One folder leaves nothing to tell it from.
    is_alone = len(np.union1d(web.labels, web.answers[web.answers >= 0])) == 1
    constants = centre, blend, np.zeros(1 if is_alone else count)
    candidates = on_device(_shortlist, constants, features, web.labels, web.answers)

    def with_each(vectors: np.ndarray) -> np.ndarray:
        found = products(features, vectors, candidates)
        return np.where(is_nonzero(vectors)[candidates], found, np.nan)

    # A name's lead over a class with no folder does not show that it tells the folders apart.
    is_rival = is_named & (is_alone | np.isin(np.arange(web.classes), web.labels))
    logits, texts = with_each(names), np.vstack([names[is_rival].sum(axis=0), unwanted])
    with_texts = products(features, texts, np.tile(np.arange(len(texts)), (len(web), 1)))
    rivals = (is_rival.sum() - is_rival[candidates]).astype(np.float32)
    others = (with_texts[:, :1] - logits * is_rival[candidates]) / np.where(rivals, rivals, np.nan)
    scores = standardised(logits - (names @ centre)[candidates], some @ names[is_named].T)
    likeness = with_each(unit_rows(class_sums(*photos, web.classes)))
    return Evidence(candidates, logits, logits - others, scores, likeness, with_texts[:, 1:])


def folder_scores(
    regression: Regression, web: Rows, candidates: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Eq 5: each file's held-out cosine with its candidates' weights, standardised. -> [N, k].

    `shares` [N, k] says how far each file counts for each class.
    """
    solution, counted = (
        regression.solve(candidates, shares, web.classes),
        shares * web.counts[:, None],
    )
    norms = np.linalg.norm(solution.weights, axis=0) + 1e-9
    lengths = np.sqrt(regression.squares / (1 - regression.leverages))[:, None] + 1e-9
    sizes = np.bincount(candidates.ravel(), counted.ravel(), web.classes).astype(np.float32)
    cosines = regression.held_out(solution, candidates, shares) / lengths / norms[candidates]
    cosines[(sizes[candidates] - counted <= 0.5) | (shares.shape[1] == 1)] = np.nan
    cosines[web.has_trained, 0] -= memorisation(cosines[:, 0], web.has_trained)
    # The scale is that among all classes, however few are candidates.
    rows = sample(np.arange(len(web)), _SAMPLE)
    vectors = regression.projection @ (solution.weights / norms)
    everything = (read(web.features, rows) - regression.centre) @ vectors / lengths[rows]
    everything[:, sizes <= 0.5] = np.nan
    np.put_along_axis(everything, candidates[rows], cosines[rows], axis=1)
    return standardised(cosines, everything)


def memorisation(scores: np.ndarray, has_trained: np.ndarray) -> float:
    """Eq 28: how much higher the files that an encoder has trained on score for their labels."""
    trained, new = (scores[rows & ~np.isnan(scores)] for rows in (has_trained, ~has_trained))
    return max(float(trained.mean() - new.mean()), 0) if min(len(trained), len(new)) >= FEW else 0


def standardised(scores: np.ndarray, like: np.ndarray) -> np.ndarray:
    """By the mean and deviation of those of `like` that are not NaN."""
    known = like[~np.isnan(like)]
    return (scores - known.mean()) / (known.std() + 1e-9) if len(known) else scores


@kernel
def _shortlist(constants: Any, chunk: jax.Array, labels: jax.Array, answers: jax.Array) -> Any:
    centre, vectors, places = constants
    classes, scores = jnp.arange(len(vectors)), (chunk - centre) @ vectors.T
    scores = jnp.where(classes == answers[:, None], 1e9, scores)
    return jax.lax.top_k(jnp.where(classes == labels[:, None], jnp.inf, scores), len(places))[1]
