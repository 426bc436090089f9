"""A model's answer for each test photo, and how the answers of two models differ."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TextIO

from scipy.special import bdtr

from fopro_jax.formats.tables import write_csv
from fopro_jax.recipe.constants import ALPHA

FILE = "test_predictions.csv"


class Scored(NamedTuple):
    """`label` is the likeliest class, even if `predict` would answer `unknown`.

    Attributes:
        pulls: For a mistake, the roster rows of that class's images that are most like it.
    """

    path: str
    true_label: str
    label: str
    confidence: float
    unknown: bool
    content: str
    pulls: tuple[int, ...] = ()

    @property
    def is_right(self) -> bool:
        return self.label == self.true_label


def surest_mistakes(photos: Sequence[Scored]) -> list[int]:
    """Their places among the photos."""
    wrong = (place for place, one in enumerate(photos) if not one.is_right)
    return sorted(wrong, key=lambda place: -photos[place].confidence)


def write_predictions(stream: TextIO, photos: Sequence[Scored]) -> None:
    """The surest mistakes come first."""
    ordered = sorted(photos, key=lambda one: (one.is_right, -one.confidence))
    write_csv(stream, Scored._fields[:5], ((*x[:4], str(x.unknown).lower()) for x in ordered))


def compare_answers(
    before: Sequence[Scored], after: Sequence[Scored], renamed: Callable[[str], str] = str
) -> dict[str, Any]:
    """On the pictures that both have, by today's classes and labels. Empty if there are none.

    `p_value` is McNemar's exact one: the chance of so uneven a split between equal models.
    """
    earlier = {one.content: renamed(one.label) for one in before}
    pairs = [(one, earlier[one.content]) for one in after if one.content in earlier]
    if not pairs:
        return {}
    changed = [(one, old) for one, old in pairs if one.is_right != (old == one.true_label)]
    fixed, broken = (
        [
            {"path": one.path, "true_label": one.true_label, "before": old, "after": one.label}
            for one, old in changed
            if one.is_right == is_fixed
        ]
        for is_fixed in (True, False)
    )
    right = sum(one.is_right for one, _ in pairs)
    p_value = min(1.0, 2 * float(bdtr(min(len(fixed), len(broken)), len(changed), 0.5)))
    return {
        "images": len(pairs),
        "accuracy_before": (right - len(fixed) + len(broken)) / len(pairs),
        "accuracy_after": right / len(pairs),
        "fixed": fixed,
        "broken": broken,
        "p_value": p_value,
        "significant": p_value < ALPHA,
    }


def describe_change(change: dict[str, Any]) -> str:
    """In one sentence, what `compare_answers` found."""
    fixed, broken = len(change["fixed"]), len(change["broken"])
    verdict = "within noise" if fixed or broken else "no change"
    if change["significant"]:
        verdict = f"{'better' if fixed > broken else 'worse'}, by more than noise"
    return (
        f"{change['accuracy_before']:.1%} to {change['accuracy_after']:.1%} on "
        f"{change['images']:,} test photos, with {fixed:,} fixed and {broken:,} broken: {verdict}."
    )
