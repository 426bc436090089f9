"""Draws a model's atlas. It runs once, on shapes that differ from run to run, and so in NumPy.

The constants were chosen on trusted photos that no run had trained on.
"""

import numpy as np
import scipy.linalg

from fopro_jax.model.atlas import Atlas, compress, familiarity, locate
from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.whitening import mean_variance, whitening_matrix
from fopro_jax.vectors import unit_rows

# Added to the web images' covariance within classes: mean variances on the diagonal, the shots'
# mean offset from their web images, and the shots' scatter around that offset.
_RIDGE, _OFFSET_WEIGHT, _SCATTER_WEIGHT = 12.0, 10.0, 2.0
_WEB_WEIGHT = 4  # In a prototype, the web images together count as this many shots.
_FOLDS, _WEB_PROBES = 5, 512


def chart(
    features: np.ndarray, labels: np.ndarray, trusted: np.ndarray, classes: int
) -> tuple[Atlas, np.ndarray]:
    """From compressed features [n, d] of rightly labelled images, labels [n] and bool[n].

    Returns:
        The atlas, and each shot's cosines [shots, C] with the prototypes of an atlas that was
        drawn without it.
    """
    web_means = class_sums(features, labels, ~trusted, classes)
    web_counts = np.bincount(labels[~trusted], minlength=classes)[:, None]
    web_means /= np.maximum(web_counts, 1)
    residuals = features[~trusted] - web_means[labels[~trusted]]
    within = residuals.T @ residuals / max(len(residuals), 1)

    def draw(used: np.ndarray) -> Atlas:
        shots, shot_labels = features[used & trusted], labels[used & trusted]
        sums = class_sums(features, labels, used & trusted, classes)
        counts = np.bincount(shot_labels, minlength=classes)[:, None].astype(np.float32)
        means = np.where(web_counts > 0, web_means, sums / np.maximum(counts, 1))
        is_seen = (web_counts + counts) > 0
        centre = (means.sum(axis=0) / max(is_seen.sum(), 1)).astype(np.float32)
        axes = _whitening(within, shots - means[shot_labels])
        mixed = (_WEB_WEIGHT * means + sums) / (_WEB_WEIGHT + counts)
        prototypes = [is_seen * unit_rows((rows - centre) @ axes) for rows in (mixed, means)]
        return _bare(centre, axes, prototypes, features[used], labels[used])

    shot_rows = np.flatnonzero(trusted)
    cosines, shot_scores = np.zeros((len(shot_rows), classes)), np.zeros(len(shot_rows))
    # Shots come class by class, so this spreads each class over the folds.
    for fold in (slice(start, None, _FOLDS) for start in range(min(_FOLDS, len(shot_rows)))):
        rows = shot_rows[fold]
        partial = draw(~np.isin(np.arange(len(labels)), rows))
        cosines[fold] = locate(partial, features[rows]) @ partial.prototypes.T
        shot_scores[fold] = familiarity(partial, features[rows]).max(axis=1, initial=-1)

    atlas = draw(np.ones(len(labels), bool))
    probes = np.flatnonzero(~trusted)[:: 1 + len(labels) // _WEB_PROBES]
    scores = familiarity(atlas, features[probes])
    scores[np.arange(len(probes)), probes] = -1  # No image vouches for itself.
    web_scores = scores.max(axis=1, initial=-1)
    return atlas._replace(
        examples=features.astype(np.float16),
        thresholds=np.full(classes, choose_threshold(web_scores, shot_scores), np.float32),
        typical=np.array(web_scores.sum() / max(len(probes), 1), np.float32),
        shots=np.array(len(shot_rows) / classes, np.float32),
    ), cosines


def choose_threshold(web: np.ndarray, shots: np.ndarray) -> float:
    """The least familiarity of a known photo, given that of web images and of held-out shots."""
    if not len(web):
        return -np.inf
    if not len(shots):  # Nothing says how far real photos lie from web images, so allow very far.
        return float(0.35 * web.mean())
    # Few shots say little about their spread, so the web's counts as eight of them.
    variance = (len(shots) * shots.var() + 8 * web.var()) / (len(shots) + 7)
    bounds = (
        shots.mean() - 1.65 * np.sqrt(variance * (1 + 1 / len(shots))),  # All but 5% of shots.
        0.75 * shots.mean(),  # Shots of one object, or learnt by heart, are too much alike.
        np.quantile(web, 0.1),
    )
    return float(min(bounds))


def chart_without_data(class_vectors: np.ndarray) -> Atlas:
    """For a model that came without images, from its classifier's weights [C, D].

    A photo is placed by the pattern of its logits. No photo is unknown.
    """
    vectors = np.asarray(compress(class_vectors - class_vectors.mean(axis=0)), np.float32)
    classes, width = vectors.shape
    axes = scipy.linalg.orth(vectors.T)
    prototypes = [unit_rows(vectors @ axes)] * 2
    centre = np.zeros(width, np.float32)
    return _bare(centre, axes, prototypes, vectors.astype(np.float16), np.arange(classes))


def _bare(
    centre: np.ndarray,
    axes: np.ndarray,
    prototypes: list[np.ndarray],
    examples: np.ndarray,
    labels: np.ndarray,
) -> Atlas:
    """An atlas that calls nothing unknown and handicaps no class."""
    mixed, web = prototypes
    never, nothing = np.full(len(mixed), -np.inf, np.float32), np.zeros((), np.float32)
    return Atlas(
        centre=centre,
        axes=axes,
        prototypes=mixed,
        web_prototypes=web,
        examples=examples,
        labels=labels.astype(np.int32),
        thresholds=never,
        handicaps=np.zeros_like(never),
        typical=nothing,
        shots=nothing,
    )


def _whitening(within: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """[d, d] axes, given the shots' gaps [shots, d] from the mean of their web images."""
    count = max(len(gaps), 1)
    offset = gaps.sum(axis=0, keepdims=True) / count
    scatter = (gaps - offset).T @ (gaps - offset) / count
    covariance = within + _OFFSET_WEIGHT * offset.T @ offset + _SCATTER_WEIGHT * scatter
    return whitening_matrix(covariance.astype(np.float32), _RIDGE * mean_variance(within))
