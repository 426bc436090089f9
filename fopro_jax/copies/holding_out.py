"""What groups of copies mean for a run: which files leak test images, and which must not train."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from fopro_jax.copies.search import NO_GROUP
from fopro_jax.data.roster import Roster
from fopro_jax.errors import first_few

logger = logging.getLogger(__name__)

LEAK, ACROSS_CLASSES = "copies a test image", "copied across classes"


@dataclasses.dataclass(frozen=True)
class Copies:
    """All three are by row of the roster, and leave out the rows that they do not concern.

    Attributes:
        groups: A number from 1 that copies share. The largest group is 1.
        leaks: The path of a test image that this one copies.
        held_out: Why an image stays out of training: LEAK or ACROSS_CLASSES.
    """

    groups: dict[int, int] = dataclasses.field(default_factory=dict)
    leaks: dict[int, str] = dataclasses.field(default_factory=dict)
    held_out: dict[int, str] = dataclasses.field(default_factory=dict)


def hold_out(
    leaders: np.ndarray,
    roster: Roster,
    readable: np.ndarray,
    test_paths: list[str],
    class_names: Sequence[str],
) -> tuple[Roster, Copies]:
    """`sort_copies` of the readable files, and the roster without those that must not train."""
    usable = dataclasses.replace(roster, included=roster.included & readable)
    copies = sort_copies(leaders, usable, test_paths, class_names)
    included = roster.included.copy()
    included[list(copies.held_out)] = False
    return dataclasses.replace(roster, included=included), copies


def sort_copies(
    leaders: np.ndarray, roster: Roster, test_paths: list[str], class_names: Sequence[str]
) -> Copies:
    """`leaders` is what `group_copies` gives for the roster's rows and then the test images."""
    own, of_tests = leaders[: len(roster)], leaders[len(roster) :].tolist()
    grouped = np.flatnonzero(own != NO_GROUP)
    ids, members, sizes = np.unique(own[grouped], return_inverse=True, return_counts=True)
    numbers = 1 + np.argsort(np.argsort(-sizes, kind="stable"))
    test_of = dict(zip(of_tests[::-1], test_paths[::-1], strict=True))
    leaks = {row: test_of[own[row]] for row in grouped.tolist() if own[row] in test_of}

    # A file that the user has dropped no longer speaks for its class.
    voters = (roster.included & (roster.web | roster.trusted))[grouped]
    pairs = np.unique([members[voters], roster.labels[grouped][voters]], axis=1)
    spans_classes = np.bincount(pairs[0], minlength=len(ids)) > 1
    doubtful = grouped[spans_classes[members] & (roster.web & ~roster.verified)[grouped]]
    held_out = dict.fromkeys(doubtful.tolist(), ACROSS_CLASSES)
    held_out |= {row: LEAK for row in leaks if not roster.trusted[row]}

    remains = roster.included & roster.web
    had_images = roster.labels[remains]
    remains[list(held_out)] = False
    if starved := set(np.setdiff1d(had_images, roster.labels[remains]).tolist()):
        logger.warning(
            "Every web file of %s copies a test photo or an image of another class. They train "
            "all the same, since nothing else could. Those test photos do not count.",
            first_few([class_names[label] for label in sorted(starved)]),
        )
        held_out = {
            row: why
            for row, why in held_out.items()
            if not (roster.web[row] and roster.labels[row] in starved)
        }
    groups = dict(zip(grouped.tolist(), numbers[members].tolist(), strict=True))
    return Copies(groups, leaks, held_out)
