"""What a finished run has to say about each class."""

import collections
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.review.copies import Copies
from fopro_jax.review.verdicts import OFF_TOPIC, Verdict

_LOW_ACCURACY_GAP = 0.1


class Layout(NamedTuple):
    """Where a sample of M images lies among the C classes.

    Attributes:
        rows: int[M], in the roster: the web images, then the shots.
        labels: int[M], after correction. Negative for an outlier.
        points: [M, d], of unit length.
        prototypes: [C, d], of unit length.
    """

    rows: np.ndarray
    labels: np.ndarray
    points: np.ndarray
    prototypes: np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """All that the report is made from. `mistakes` counts test images by (truth, answer)."""

    web: ImageSet
    shots: ImageSet
    metrics: dict[str, Any]
    verdicts: list[Verdict]
    copies: Copies
    mistakes: collections.Counter[tuple[str, str]]
    layout: Layout


@dataclasses.dataclass(kw_only=True)
class ClassSummary:
    """`troubles` are (how serious, from 0 to 1; what). `need` ranks the use of another shot."""

    index: int
    name: str
    counts: collections.Counter[str]
    shots: int
    accuracy: float | None
    troubles: list[tuple[float, str]]
    need: float = 0.0
    need_reason: str = ""

    @property
    def trouble(self) -> float:
        return sum(weight for weight, _ in self.troubles)


def summarise_classes(findings: Findings) -> list[ClassSummary]:
    """One for each class, in order."""
    names, metrics = findings.web.class_names, findings.metrics
    shots = np.bincount(findings.shots.labels, minlength=len(names))
    by_class: dict[str, list[Verdict]] = {name: [] for name in names}
    for verdict in findings.verdicts:
        by_class[verdict.given_label].append(verdict)
    taken_for = {truth: answer for (truth, answer), _ in findings.mistakes.most_common()[::-1]}
    doubted = collections.Counter(shot["given_label"] for shot in metrics["doubted_shots"])

    summaries = []
    for index, (name, verdicts) in enumerate(by_class.items()):
        troubles = _web_troubles(verdicts)
        accuracy = metrics.get("test_class_accuracy", {}).get(name)
        if accuracy is not None and accuracy < metrics["test_accuracy"] - _LOW_ACCURACY_GAP:
            text = f"{accuracy:.0%} right on test photos; most often taken for {taken_for[name]}"
            troubles.append((1 - accuracy, text))
        if doubted[name]:
            troubles.append((0.5, f"{doubted[name]} of its trusted photos may be wrong"))
        summaries.append(
            ClassSummary(
                index=index,
                name=name,
                counts=collections.Counter(verdict.verdict for verdict in verdicts),
                shots=int(shots[index]),
                accuracy=accuracy,
                troubles=troubles,
            )
        )
    for summary, (need, reason) in zip(summaries, shot_needs(findings), strict=True):
        summary.need, summary.need_reason = need, reason
    return summaries


def shot_needs(findings: Findings) -> list[tuple[float, str]]:
    """For each class, how much another trusted photo would help, and why. No test image counts.

    A class needs photos when those it has lie no closer to its web images than to another class.
    The need halves from one photo to three.
    """
    names, (rows, labels, points, prototypes) = findings.web.class_names, findings.layout
    is_shot, needs = rows >= len(findings.web), []
    for label in range(len(names)):
        shots, web = points[is_shot & (labels == label)], points[~is_shot & (labels == label)]
        if not len(shots) or not len(web):
            lack = "web image left" if len(shots) else "trusted photo"
            needs.append((np.inf, f"it has no {lack}"))
            continue
        centre, rivals = web.mean(axis=0), shots @ prototypes.T
        rivals[:, label] = -np.inf
        margins = shots @ centre / (np.linalg.norm(centre) + 1e-9) - rivals.max(axis=1)
        rival = names[rivals.mean(axis=0).argmax()]
        reason = (
            f"its trusted photos look more like {rival} than like its web images"
            if margins.mean() < 0
            else f"its trusted photos lie close to {rival}"
        )
        needs.append((float(np.exp(-4 * margins.mean()) / (1 + len(shots))), reason))
    return needs


def _web_troubles(verdicts: list[Verdict]) -> list[tuple[float, str]]:
    total = len(verdicts)
    kept = sum(verdict.verdict == "keep" for verdict in verdicts)
    off_topic = sum(verdict.reason == OFF_TOPIC for verdict in verdicts)
    leaked = sum(bool(verdict.leak) and not verdict.held_out for verdict in verdicts)
    troubles = []
    if not kept:
        troubles.append((1.0, "no web image was kept"))
    elif off_topic >= total / 10:
        text = f"{off_topic:,} of {total:,} web images show something else: check the search query"
        troubles.append((off_topic / total, text))
    elif kept < total / 2:
        troubles.append((1 - kept / total, f"only {kept:,} of {total:,} web images were kept"))
    if leaked:
        troubles.append((1.0, f"trained on {leaked:,} copies of test images, having nothing else"))
    return troubles
