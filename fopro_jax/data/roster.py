"""The images of a training run, a row for each."""

import dataclasses
import enum
import functools
from typing import NamedTuple

import numpy as np

OUTLIER = -1  # The label of an image of no class.


class Role(enum.IntEnum):
    WEB = 0
    TRUSTED = 1
    UNLABELLED = 2

    @property
    def source(self) -> str:
        """What commands and files call the images of this role."""
        return ("web", "real", "unlabelled")[self]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Roster:
    """One row per image: the web images in order, the trusted photos, then the unlabelled ones.

    Attributes:
        labels: int32[N].
        roles: [N], of `Role`.
        verified: bool[N], labels that are not to be corrected: shots, and the user's corrections.
        included: bool[N], the rows that may train. The others are only judged.
        class_weights: float32[C], loss weights.
    """

    labels: np.ndarray
    roles: np.ndarray
    verified: np.ndarray
    included: np.ndarray
    class_weights: np.ndarray

    @classmethod
    def create(
        cls, web_labels: np.ndarray, shot_labels: np.ndarray, classes: int, unlabelled: int = 0
    ) -> "Roster":
        labels = np.concatenate([web_labels, shot_labels, np.zeros(unlabelled)]).astype(np.int32)
        roles = np.repeat(
            np.array(list(Role), np.int8), [len(web_labels), len(shot_labels), unlabelled]
        )
        return cls(
            labels=labels,
            roles=roles,
            verified=roles == Role.TRUSTED,
            included=np.ones(len(roles), bool),
            class_weights=np.ones(classes, np.float32),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.class_weights)

    @functools.cached_property
    def web(self) -> np.ndarray:
        return self.roles == Role.WEB

    @functools.cached_property
    def trusted(self) -> np.ndarray:
        return self.roles == Role.TRUSTED


class Reason(enum.IntEnum):
    """What there is to add to a verdict."""

    NONE = 0
    OFF_TOPIC = 1  # One of many alike in its folder that are not the class.
    UNSURE = 2  # Probably of another class, but not surely enough to move it.
    NOT_JUDGED = 3


class Judgement(NamedTuple):
    """A method's view of each row of the roster.

    Attributes:
        labels: The label to use, or OUTLIER.
        scores: The probability that the given label is right.
        likeliest: The class that fits best, whatever the verdict.
        reasons: Of `Reason`.
        readable: Where this is false, the other fields mean nothing.
    """

    labels: np.ndarray
    scores: np.ndarray
    likeliest: np.ndarray
    reasons: np.ndarray
    readable: np.ndarray


def draw_per_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of a random draw of up to `most` of each label, class after class."""
    drawn = np.random.default_rng(seed).permutation(len(labels))
    drawn = drawn[np.argsort(labels[drawn], kind="stable")]
    rank = np.arange(len(drawn)) - np.searchsorted(labels[drawn], labels[drawn])
    return drawn[rank < most]
