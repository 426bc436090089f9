"""What a few-shot method is given, how episodes are drawn, and how results are summarised."""

from typing import NamedTuple

import jax
import numpy as np


class BaseClasses(NamedTuple):
    """The classes with many images, from which a method may learn before any episode."""

    features: jax.Array  # [images, d]
    labels: jax.Array  # [images], from 0 to size - 1
    names: jax.Array | None  # [size, e] unit vectors; None where names mean nothing
    size: int  # How many classes there are.


class Episode(NamedTuple):
    """One task: a few labelled features of each novel class, and features to classify."""

    support: jax.Array  # [ways, shots, d]
    queries: jax.Array  # [queries, d]
    names: jax.Array | None  # [ways, e] unit vectors; None where names mean nothing


def sample_episodes(
    labels: np.ndarray, *, ways: int, images: int, episodes: int, seed: int
) -> np.ndarray:
    """Draws distinct classes for each episode, then distinct images of each class.

    The first episodes of a longer run are those of a shorter run with the same seed.

    Args:
      labels: [n], the class of each image. Each class has at least `images` of them.

    Returns:
      Indices into `labels`, [episodes, ways, images].
    """
    order = np.argsort(labels, kind="stable")
    members = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    rng = np.random.default_rng(seed)
    rows = np.empty((episodes, ways, images), np.int32)
    for episode in rows:
        for way, label in enumerate(rng.choice(len(members), ways, replace=False)):
            episode[way] = rng.choice(members[label], images, replace=False)
    return rows


def mean_and_ci95(values: np.ndarray) -> tuple[float, float]:
    """The mean of per-episode values and the half-width of its 95% interval."""
    values = np.asarray(values, np.float64)
    return float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values)))
