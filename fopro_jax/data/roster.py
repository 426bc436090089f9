"""The images of a training run, a row for each."""

import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

OUTLIER = -1  # The label of an image of no class.
NO_ANSWER = -2  # In place of a label that the user has not given.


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
        given: int32[N], the label that each came with. An unlabelled photo's is OUTLIER.
        answers: int[N], the user's corrections: a class, OUTLIER or NO_ANSWER.
        labels: int32[N], the classes to train as.
        roles: [N], of `Role`.
        included: bool[N], the rows that may train. The others are only judged.
        class_weights: float32[C], loss weights.
    """

    given: np.ndarray
    answers: np.ndarray
    labels: np.ndarray
    roles: np.ndarray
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
            given=np.where(roles == Role.UNLABELLED, OUTLIER, labels),
            answers=np.full(len(roles), NO_ANSWER),
            labels=labels,
            roles=roles,
            included=np.ones(len(roles), bool),
            class_weights=np.ones(classes, np.float32),
        )

    def corrected(self, by_row: Mapping[int, int]) -> "Roster":
        """Under the user's answers. An unlabelled photo that gets a class becomes a trusted one."""
        answers = self.answers.copy()
        answers[list(by_row)] = list(by_row.values())
        return dataclasses.replace(
            self,
            answers=answers,
            labels=np.where(answers >= 0, answers, self.labels).astype(np.int32),
            roles=np.where(answers >= 0, np.minimum(self.roles, np.int8(Role.TRUSTED)), self.roles),
            included=self.included & (answers != OUTLIER),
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

    @functools.cached_property
    def verified(self) -> np.ndarray:
        """The labels that no method may correct."""
        return self.trusted | (self.answers >= 0)


class Reason(enum.IntEnum):
    """What there is to add to a verdict."""

    NONE = 0
    OFF_TOPIC = 1  # One of many alike in its folder that are not the class.
    UNSURE = 2  # Probably of another class, but not surely enough to move it.
    NOT_JUDGED = 3
    CORRECTED = 4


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

    @classmethod
    def of_labels(cls, labels: np.ndarray, score: float) -> "Judgement":
        """That each label stands."""
        count = len(labels)
        rest = np.maximum(labels, 0), np.zeros(count, int), np.ones(count, bool)
        return cls(labels.copy(), np.full(count, score), *rest)

    def obeying(self, roster: Roster) -> "Judgement":
        """The user's answers stand in place of the method's."""
        answers, is_answered = roster.answers, roster.answers != NO_ANSWER
        is_upheld = (answers >= 0) & ((answers == roster.given) | (roster.given == OUTLIER))
        return self._replace(
            labels=np.where(is_answered, answers, self.labels),
            scores=np.where(is_answered, is_upheld, self.scores),
            reasons=np.where(is_answered, Reason.CORRECTED, self.reasons),
        )


def draw_per_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of a random draw of up to `most` of each label, class after class."""
    drawn = np.random.default_rng(seed).permutation(len(labels))
    drawn = drawn[np.argsort(labels[drawn], kind="stable")]
    rank = np.arange(len(drawn)) - np.searchsorted(labels[drawn], labels[drawn])
    return drawn[rank < most]
