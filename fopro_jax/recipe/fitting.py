"""Fits the classifier to the judged web files. Shapes are as in `classifier` and `label_noise`."""

import numpy as np
from scipy.special import ndtri

from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.classifier import Statistics, Web, familiarity, length_factors, sources
from fopro_jax.recipe.constants import ALPHA, FEW, LEAST_NAME_MARGIN, NEAREST_JUNK
from fopro_jax.recipe.judging import Beliefs
from fopro_jax.recipe.regression import Regression
from fopro_jax.recipe.rows import Photos, Rows
from fopro_jax.recipe.streaming import products
from fopro_jax.vectors import is_nonzero


def is_gain(differences: np.ndarray) -> bool:
    """McNemar's one-sided test, on weighted differences in held-out hits."""
    return bool(differences.sum() > ndtri(1 - ALPHA) * np.linalg.norm(differences))


def fit_web(regression: Regression, rows: Rows, beliefs: Beliefs, names: np.ndarray) -> Statistics:
    """Eq 16: the classifier before any photo. A third of each target is the label, so that a
    file which is merely doubted still trains."""
    (candidates, shares, junk, *_), classes = beliefs, len(names)
    is_named, weights, centre = is_nonzero(names), regression.weights, regression.centre
    as_given = np.eye(1, shares.shape[1], dtype=np.float32) * (1 - junk)[:, None]
    targets = np.where(rows.is_answered[:, None], shares, (2 * shares + as_given) / 3)
    columns = np.column_stack([candidates, np.full(len(rows), classes)])
    solution = regression.solve(columns, targets := np.column_stack([targets, junk]), classes + 1)
    scores = regression.held_out(solution, columns, targets)

    def by_class(values: np.ndarray) -> np.ndarray:
        return np.bincount(candidates.ravel(), values.ravel(), classes).astype(np.float32)

    # A few files relabelled into a class with no folder would only mute its name.
    is_own = rows.counts[:, None] & ((as_given > 0) | rows.is_answered[:, None])
    has_folder = by_class(is_own & (targets[:, :-1] > 0.25)) > 0
    evened = scores * length_factors(solution.weights, has_folder)[columns]
    before, after = (one[:, :-1].argmax(axis=1) == 0 for one in (scores, evened))
    equalises = is_gain(weights * (1 - junk) * (1.0 * after - before))
    scores = evened if equalises else scores

    right = shares * weights[:, None]
    sizes = by_class(right) + 1e-9
    offsets = streamed_sums(rows.features, candidates, right, classes, centre) / sizes[:, None]
    levels, is_tested = np.einsum("cd,cd->c", offsets, names), has_folder & is_named
    name_margin = max(
        float(levels @ (sizes * is_tested) / (sizes @ is_tested + 1e-9)), LEAST_NAME_MARGIN
    )
    # Files that an encoder has trained on fit better than any new photo will.
    is_new = ~rows.has_trained | (np.sum((shares * rows.counts[:, None])[~rows.has_trained]) < FEW)
    new = right * is_new[:, None]
    margin = float(np.sum(new * scores[:, :-1]) / (new.sum() + 1e-9 * classes))
    margin = margin if has_folder.sum() > 1 else 1.0
    web = Web(
        centre=centre,
        projection=regression.projection,
        weights=solution.weights * np.append(has_folder, True),
        targets=solution.means if has_folder.any() else np.append(np.full(classes, 1 / classes), 0),
        files=has_folder * by_class(shares * rows.counts[:, None]),
        means=centre + has_folder[:, None] * offsets,
        name_levels=np.where(is_tested, levels, name_margin),
        name_margin=name_margin,
        margin=max(margin, ALPHA),
        square=float(weights @ (regression.squares / (1 - regression.leverages))),
        equalises=equalises,
    )
    known = Statistics(web, names, Photos.trusted(names[:0], []), names[:0], np.zeros(classes))
    if not has_folder.any():
        return known

    # Real photos lie further off than web files do, so the deviation of these is widened.
    at = np.arange(len(rows)), shares.argmax(axis=1)
    shown = candidates[at]
    logits = products(rows.features, names, shown[:, None], centre)[:, 0]
    found = sources(web, is_named[shown], web.files[shown], scores[at], logits)
    values, weights = familiarity(found, web.name_levels[shown]), new.sum(axis=1)
    mean = float(np.average(values, weights=weights))
    deviation = NEAREST_JUNK * float(np.average((values - mean) ** 2, weights=weights)) ** 0.5
    return known._replace(known_mean=mean, known_deviation=max(deviation, 1e-3))
