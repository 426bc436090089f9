"""The classifier of every model: a prototype and a name for each class.

Every number that decides an answer is a field, so a stored head gives the same answers whatever
becomes of the code that fitted it. Scoring uses operators alone, and runs in NumPy and under `jit`.

Shapes: B queries, S photos, C classes, D features, d whitened channels, r nuisance directions.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from fopro_jax.vectors import unit_rows


class Anchors(NamedTuple):
    centre: np.ndarray  # [d]
    nuisance: np.ndarray  # [r, d]
    prototypes: np.ndarray  # [C, d], of unit length, or zero for a class with no image.
    is_lone: np.ndarray  # bool[C], the classes with no web folder.
    # [], from 0 to 1. Real photos resemble each other, whatever they show. That favours a class
    # with no folder, until photos of the others teach the anchors to ignore it.
    lone_advantage: np.ndarray

    def cosines(self, points: Any) -> Any:
        """[B, d] -> [B, C]."""
        return unit_rows(damp(points - self.centre, self.nuisance)) @ self.prototypes.T


class Weights(NamedTuple):
    cosines: np.ndarray  # [2], logits for each unit of cosine with a prototype, and with a name.
    name_per_image: np.ndarray  # [], the second cosine for each unit of the first, on average.
    lone_discount: np.ndarray  # [], the share of its cosine that a lone class's advantage costs.
    name_margin: np.ndarray  # [], the cosine by which a lone class's name must lead the others'.
    name_lead: np.ndarray  # [], logits for each unit of that lead.


class Threshold(NamedTuple):
    mean: np.ndarray  # [], of a known photo's highest score.
    deviation: np.ndarray  # []
    strictness: np.ndarray  # [], the share of known photos that may be called unknown.
    lone_leniency: np.ndarray  # [], the share of the threshold that a lone class is spared.


class Exemplars(NamedTuple):
    """Training images of the first T classes, which then need no `Threshold` to be recognised."""

    features: np.ndarray  # [n, D]
    labels: np.ndarray  # int[n]
    centre: np.ndarray  # [d]
    prototypes: np.ndarray  # [2, T, d]
    thresholds: np.ndarray  # [T]
    weight: np.ndarray  # [], of the cosine with an exemplar, beside that with its prototype.

    def shortfalls(self, features: Any, points: Any) -> Any:
        """threshold - max(cosine with the two prototypes) - weight * cosine. -> [B, n]."""
        first, second = (unit_rows(points - self.centre) @ one.T for one in self.prototypes)
        by_class = self.thresholds - (first + second + abs(first - second)) / 2
        return by_class[:, self.labels] - self.weight * (features @ self.features.T)


class Head(NamedTuple):
    """With a `readout`, a trained network's own classifier decides among the first classes."""

    projection: np.ndarray  # [D, d]
    anchors: Anchors
    names: np.ndarray  # [C, D]; zero where a class has no name that describes it.
    name_centre: np.ndarray  # [D], whose cosine is a name's appeal to every picture.
    weights: Weights
    log_priors: np.ndarray  # [C]
    threshold: Threshold
    readout: dict[str, Any] | None = None  # A `kernel`, and perhaps a `bias` and a `whitening`.
    exemplars: Exemplars | None = None

    def cosines(self, features: Any) -> tuple[Any, Any]:
        """With the prototypes and with the names. [B, D] -> two of [B, C]."""
        return self.anchors.cosines(features @ self.projection), self.name_cosines(features)

    def name_cosines(self, features: Any) -> Any:
        return (features - self.name_centre) @ self.names.T

    def scores(self, with_prototypes: Any, with_names: Any) -> Any:
        """Logits before the priors. Two of [B, C] -> [B, C]."""
        weights, is_named = self.weights, self.names.any(axis=1)
        has_images = self.anchors.prototypes.any(axis=1)
        advantage = self.anchors.is_lone * self.anchors.lone_advantage
        with_prototypes = with_prototypes * (1 - weights.lone_discount * advantage)
        with_names = with_names + ~is_named * weights.name_per_image * with_prototypes
        scores = weights.cosines[0] * with_prototypes + weights.cosines[1] * with_names

        # Where its images cannot be compared with theirs, a name is compared with their names.
        by_name = is_named * np.where(has_images, advantage, 1).astype(np.float32)
        rivals = np.flatnonzero(has_images & (by_name < 1))
        if not by_name.any() or not len(rivals):
            return scores
        lead = with_names - _highest(with_names[:, rivals]) - weights.name_margin
        overtaking = _highest(scores[:, rivals]) + weights.name_lead * lead
        return by_name * overtaking + (1 - by_name) * scores

    def answer(self, features: Any, is_kept: Any = True, raw: Any = None) -> tuple[Any, Any]:
        """Logits [B, C], and [B]: how far every kept class falls short of its threshold.

        Args:
            is_kept: bool[C].
            raw: The network's own features, for a `readout`.
        """
        points = features @ self.projection
        scores = self.scores(self.anchors.cosines(points), self.name_cosines(features))
        mean, deviation, strictness, leniency = self.threshold
        bar = mean + deviation * np.float32(ndtri(strictness))
        bars = np.where(is_kept, bar * (1 - np.sign(bar) * leniency * self.anchors.is_lone), np.inf)
        shortfalls = (bars.astype(np.float32) - scores) / deviation
        if exemplars := self.exemplars:
            count = len(exemplars.thresholds)
            kept = np.where(bars[:count] < np.inf, exemplars.thresholds, np.inf)
            from_exemplars = exemplars._replace(thresholds=kept).shortfalls(features, points)
            shortfalls = _join(self.weights.cosines[0] * from_exemplars, shortfalls, count)
        logits = scores + self.log_priors
        if self.readout:
            own = _read_out(self.readout, raw)
            count = own.shape[1]
            logits = _join(own, logits - _highest(logits[:, :count]) + _highest(own), count)
        return logits, shortfalls.min(axis=1)


def numbers(*values: Any) -> list[np.ndarray]:
    """Each as a field of a head."""
    return [np.array(value, np.float32) for value in values]


def damp(points: Any, nuisance: Any) -> Any:
    return points - points @ nuisance.T @ nuisance if len(nuisance) else points


def _read_out(readout: dict[str, Any], raw: Any) -> Any:
    if whitening := readout.get("whitening"):
        raw = unit_rows((unit_rows(raw) - whitening["mean"]) @ whitening["matrix"])
    return raw @ readout["kernel"] + readout.get("bias", 0.0)


def _highest(scores: Any) -> Any:
    return scores.max(axis=1, keepdims=True)


def _join(first: Any, scores: Any, count: int) -> Any:
    """`first` in place of the first `count` columns of `scores`."""
    rest = [scores[:, count:]] if count < scores.shape[1] else []
    return first.__array_namespace__().hstack([first, *rest])
