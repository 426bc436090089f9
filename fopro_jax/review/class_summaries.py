"""What a finished run has to say about each class."""

import collections
import dataclasses

import numpy as np
from scipy.special import expit

from fopro_jax.data.roster import Role
from fopro_jax.recipe.learning import Fitted
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import OFF_TOPIC, Verdict

_LOW_ACCURACY_GAP = 0.1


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
    names, metrics = findings.class_names, findings.metrics
    shots = collections.Counter(findings.trusted().values())
    by_class: dict[str, list[Verdict]] = {name: [] for name in names}
    for verdict in findings.of(Role.WEB):
        by_class[verdict.given_label].append(verdict)
    taken_for = {truth: (other, n) for (truth, other), n in findings.mistakes.most_common()[::-1]}
    doubted = collections.Counter(shot["given_label"] for shot in metrics["doubted_shots"])

    summaries = []
    for index, (name, verdicts) in enumerate(by_class.items()):
        troubles = _web_troubles(verdicts)
        accuracy = metrics.get("test_class_accuracy", {}).get(name)
        if accuracy is not None and accuracy < metrics["test_accuracy"] - _LOW_ACCURACY_GAP:
            other, count = taken_for[name]
            text = f"{accuracy:.0%} right on test photos; {count:,} taken for {other}"
            troubles.append((1 - accuracy, text))
        if doubted[name]:
            troubles.append((0.5, f"{doubted[name]} of its trusted photos may be wrong"))
        summaries.append(
            ClassSummary(
                index=index,
                name=name,
                counts=collections.Counter(verdict.verdict for verdict in verdicts),
                shots=shots[name],
                accuracy=accuracy,
                troubles=troubles,
            )
        )
    for summary, (need, reason) in zip(summaries, findings.needs, strict=True):
        summary.need, summary.need_reason = need, reason
    return summaries


def _web_troubles(verdicts: list[Verdict]) -> list[tuple[float, str]]:
    if not (total := len(verdicts)):
        return []
    kept = sum(verdict.verdict == "keep" for verdict in verdicts)
    off_topic = sum(verdict.reason == OFF_TOPIC for verdict in verdicts)
    leaked = sum(bool(verdict.leak) and not verdict.held_out for verdict in verdicts)
    troubles = []
    moved = collections.Counter(one.likeliest for one in verdicts if one.verdict != "keep")
    other, count = max(moved.items(), key=lambda pair: pair[1], default=("", 0))
    if count > total / 2 and off_topic < count / 2 and other not in ("", verdicts[0].given_label):
        troubles.append((count / total, f"{count:,} of {total:,} web files look like {other}"))
    elif not kept:
        troubles.append((1.0, "no web file was kept"))
    elif off_topic >= total / 10:
        text = f"{off_topic:,} of {total:,} web files show something else: check the search query"
        troubles.append((off_topic / total, text))
    elif kept < total / 2:
        troubles.append((1 - kept / total, f"only {kept:,} of {total:,} web files were kept"))
    if leaked:
        troubles.append((1.0, f"trained on {leaked:,} copies of test photos, having nothing else"))
    return troubles


def photo_needs(names: tuple[str, ...], fitted: Fitted | None) -> list[tuple[float, str]]:
    """For each class, how much another trusted photo would help, and why. No test photo counts.

    The need is how often a held-out photo would be misread, over one more than the class's photos.
    """
    if fitted is None:
        return [(1.0, "it has no trusted photo")] * len(names)
    checked, labels = fitted.checked, fitted.checked.photos.labels
    counts, needs = np.bincount(labels, minlength=len(names)), []
    for label in range(len(names)):
        rivals = checked.logits[(labels == label) & checked.is_scored]
        if not len(rivals):
            needs.append((1.0, f"it has {'only one' if counts[label] else 'no'} trusted photo"))
            continue
        own = rivals[:, label].copy()
        rivals[:, label] = -np.inf
        margins = own - rivals.max(axis=1)
        rival, misread = names[rivals[margins.argmin()].argmax()], np.sum(margins < 0)
        reason = (
            f"held out in turn, {misread} of its {len(own)} photos failed; one looks like {rival}"
            if misread
            else f"held out in turn, none of its {len(own)} photos failed; {rival} came closest"
        )
        chance = np.mean(expit(-margins))
        needs.append((float(chance / (1 + counts[label])), reason))
    return needs
