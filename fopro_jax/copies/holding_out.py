"""What groups of copies mean for a run: which files leak test images, and which must not train."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from fopro_jax.copies.search import NO_GROUP
from fopro_jax.data.roster import OUTLIER, Roster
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


def alike_by_nature(
    leaders: np.ndarray, roster: Roster, contents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """bool, as `leaders`: the images of classes that mostly resemble others, with their copies,
    and those of them that themselves resemble an image of another class.

    There the labels rest on what the search overlooks, such as a scratch or a mirroring. Equal
    files vote once, so that a placeholder is one picture however many links were dead.
    """
    voters = np.flatnonzero(roster.given != OUTLIER)
    voters = voters[np.unique(contents[voters], return_index=True)[1]]
    groups, labels = leaders[voters], roster.given[voters]
    ids, classes = np.unique(np.unique([groups, labels], axis=1)[0], return_counts=True)
    is_across = np.isin(leaders, ids[(classes > 1) & (ids != NO_GROUP)])
    across, sizes = (np.bincount(labels, x, roster.classes) for x in (is_across[voters], None))
    rows = np.flatnonzero(np.isin(roster.given, np.flatnonzero(across > np.maximum(sizes / 2, 2))))
    is_alike = np.isin(leaders, leaders[rows]) & (leaders != NO_GROUP)
    is_alike[rows] = True
    return is_alike, is_alike & is_across


def hold_out(
    leaders: np.ndarray,
    roster: Roster,
    readable: np.ndarray,
    test_paths: list[str],
    class_names: Sequence[str],
) -> tuple[Roster, Copies]:
    """The roster without the files that must not train, and why.

    `leaders` is what `group_copies` gives for the roster's rows and then the test images.
    """
    usable = roster.included & readable
    own, of_tests = leaders[: len(roster)], leaders[len(roster) :].tolist()
    grouped = np.flatnonzero(own != NO_GROUP)
    ids, members, sizes = np.unique(own[grouped], return_inverse=True, return_counts=True)
    numbers = 1 + np.argsort(np.argsort(-sizes, kind="stable"))
    test_of = dict(zip(of_tests[::-1], test_paths[::-1], strict=True))
    leaks = {row: test_of[own[row]] for row in grouped.tolist() if own[row] in test_of}

    # A file that the user has dropped no longer speaks for its class.
    voters = (usable & (roster.web | roster.trusted))[grouped]
    pairs = np.unique([members[voters], roster.labels[grouped][voters]], axis=1)
    spans_classes = np.bincount(pairs[0], minlength=len(ids)) > 1
    doubtful = grouped[spans_classes[members] & (roster.web & ~roster.verified)[grouped]]
    held_out = dict.fromkeys(doubtful.tolist(), ACROSS_CLASSES)
    held_out |= {row: LEAK for row in leaks if not roster.trusted[row]}

    remains = usable & roster.web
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
    included = roster.included & ~np.isin(np.arange(len(roster)), list(held_out))
    return dataclasses.replace(roster, included=included), Copies(groups, leaks, held_out)
