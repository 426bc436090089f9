"""The classifiers of formats 1 and 3. The numbers here are those that scored them then.

Each still decides among the classes that it has. Shapes: B queries, T of those classes.
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from fopro_jax.vectors import unit_rows

Tree = dict[str, Any]


def score_prototypes(head: Tree, features: Any, is_kept: np.ndarray) -> tuple[Any, Any]:
    """Format 3's `head`: logits [B, T], and [B]: positive for a photo of no class that is kept."""
    anchors, trust, photos = head["anchors"], head["trust"], head["photos"]
    points, nuisance = features @ head["projection"] - anchors["centre"], anchors["nuisance"]
    points = points - points @ nuisance.T @ nuisance if len(nuisance) else points
    has_web, is_named = head["web"]["counts"] >= 1, head["names"].any(axis=1)
    has_images = anchors["prototypes"].any(axis=1)
    paired = photos["weights"] @ has_web[photos["labels"]] / max(has_web.sum(), 1)
    advantage = ~has_web * has_web.any() / np.float32(1 + 8 * paired)
    by_image = unit_rows(points) @ anchors["prototypes"].T * (1 - 0.62 * advantage)
    by_name = (features - head["name_centre"]) @ head["names"].T
    by_name = by_name + ~is_named * trust["name_per_image"] * by_image
    scores = trust["weights"][0] * by_image + trust["weights"][1] * by_name

    # Where its images cannot be compared with theirs, a name is compared with their names.
    shares = is_named * np.where(has_images, advantage, 1).astype(np.float32)
    if shares.any() and len(rivals := np.flatnonzero(has_images & (shares < 1))):
        lead = by_name - highest(by_name[:, rivals]) - 0.02
        scores = shares * (highest(scores[:, rivals]) + 150 * lead) + (1 - shares) * scores
    mean, deviation = head["familiarity"]
    bar = mean + deviation * ndtri(head["strictness"])
    bars = np.where(is_kept, bar - ~has_web * abs(bar) / 2, np.inf).astype(np.float32)
    return scores + head["log_priors"], (bars - scores).min(axis=1) / deviation


def score_atlas(atlas: Tree, features: Any, logits: Any, is_kept: np.ndarray) -> tuple[Any, Any]:
    """As `score_prototypes`, for the training images that stood beside a linear classifier."""
    points, labels = unit_rows((features - atlas["centre"]) @ atlas["axes"]), atlas["labels"]
    mixed, web = points @ atlas["prototypes"].T, points @ atlas["web_prototypes"].T
    nearer = (mixed + web + abs(mixed - web)) / 2
    likeness = nearer[:, labels] + 0.5 * (features @ atlas["examples"].T)
    shortfalls = np.where(is_kept, atlas["thresholds"], np.inf)[labels] - likeness
    return extend(logits, 20 * (mixed - atlas["handicaps"])), 20 * shortfalls.min(axis=1)


def extend(logits: Any, scores: Any) -> Any:
    """The logits [B, T], then the later classes, which lead them as in `scores` [B, C]."""
    if (count := logits.shape[1]) == scores.shape[1]:
        return logits
    later = scores[:, count:] - highest(scores[:, :count]) + highest(logits)
    return logits.__array_namespace__().hstack([logits, later])


def highest(scores: Any) -> Any:
    return scores.max(axis=1, keepdims=True)
