"""What the recipe is given. Shapes: N images, C classes, D feature channels."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from fopro_jax.data.roster import NO_ANSWER, OUTLIER, Role, Roster
from fopro_jax.recipe.streaming import Features, Selection

_HELD_IN_MEMORY = 16_384


class Encoded(NamedTuple):
    """What the encoders made of a run, by roster row. The run keeps it, to be judged again.

    Attributes:
        features: float16[N, D]. It and those not listed here are as in `Rows`.
        names: [C, D], zeros where names are not read.
        unwanted: [U, D].
        blanks: [any, D], of frames that show nothing.
        text_logits: The scale and the bias that make a logit of a cosine with a text.
        had_room: Whether the frozen encoders left an adapted one room to gain.
        tests: float16[T, D], of the test photos that count. Nothing learns from them.
    """

    features: Features
    widths: np.ndarray
    readable: np.ndarray
    names: np.ndarray
    unwanted: np.ndarray
    blanks: np.ndarray = np.zeros(0, np.float32)
    text_logits: tuple[float, float] = (112.67, -16.77)  # Format 3 had only SigLIP 2 base's.
    has_trained: np.ndarray | np.bool = np.False_
    had_room: bool = True
    in_scene: np.ndarray | np.bool = np.False_
    tests: np.ndarray = np.zeros(0, np.float16)


class Photos(NamedTuple):
    """Real photos. A trusted one weighs 1, and a near copy or a guess less."""

    features: np.ndarray  # [S, D]
    labels: np.ndarray  # int[S]
    weights: np.ndarray  # [S]

    @classmethod
    def trusted(cls, features: np.ndarray, labels: Any) -> "Photos":
        return cls(features, np.asarray(labels, int), np.ones(len(labels), np.float32))

    def take(self, chosen: Any) -> "Photos":
        return Photos(*(field[chosen] for field in self))

    def join(self, other: "Photos") -> "Photos":
        return Photos(*map(np.concatenate, zip(self, other, strict=True)))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """One row for each picture. Copies must not both count, or they would vouch for each other.

    Attributes:
        features: [N, D]: each encoder's vector at unit length, side by side.
        widths: How many channels each encoder has.
        roles: [N], of `Role`.
        labels: int[N], as given. They mean nothing for unlabelled photos.
        answers: int[N], the user's word: a class, OUTLIER or NO_ANSWER.
        counts: bool[N], the rows to learn from. The others are only judged.
        were_unlabelled: bool[N]. Those that are now trusted may have been chosen for being hard.
        in_scene: bool[N], the frames of a scene that several classes share. None of them is junk.
        has_trained: bool[N], the images that the last encoder had trained on when it encoded them.
    """

    features: Features
    widths: tuple[int, ...]
    roles: np.ndarray
    labels: np.ndarray
    answers: np.ndarray
    counts: np.ndarray
    were_unlabelled: np.ndarray
    in_scene: np.ndarray
    has_trained: np.ndarray
    classes: int

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: Any) -> "Rows":
        """It reads no features."""
        rows = np.arange(len(self))[chosen]
        marks = "counts", "were_unlabelled", "in_scene", "has_trained"
        columns = {key: getattr(self, key)[rows] for key in ("roles", "labels", "answers", *marks)}
        return dataclasses.replace(self, features=Selection(self.features, rows), **columns)

    def of(self, role: Role) -> "Rows":
        return self.take(self.roles == role)

    @property
    def frozen_width(self) -> int:
        """The channels before those of such a partner."""
        return sum(self.widths[:-1] if self.has_partner else self.widths)

    @property
    def has_partner(self) -> bool:
        """Whether an encoder that has trained stands beside frozen ones."""
        return bool(self.has_trained.any()) and len(self.widths) > 1

    @property
    def teaches(self) -> np.ndarray:
        """bool[N]: the rows that count, and those that the user has said are of no class."""
        return self.counts | (self.answers == OUTLIER)

    @property
    def is_answered(self) -> np.ndarray:
        return self.answers != NO_ANSWER

    @property
    def stated_labels(self) -> np.ndarray:
        """int[N]: the user's answer where there is one, which may be OUTLIER, else the label."""
        return np.where(self.is_answered, self.answers, self.labels)


def distinct_rows(
    encoded: Encoded, roster: Roster, pictures: np.ndarray
) -> tuple[Rows, np.ndarray]:
    """One row for all the copies of a picture in a folder, and each file's place among the rows.

    Of a picture's rows only one counts: a trusted photo, or else one that the user has answered.
    To drop a file says nothing of its picture, as long as a copy remains.
    """
    given = np.where(roster.given == OUTLIER, roster.labels, roster.given)
    is_dropped = roster.answers == OUTLIER
    is_spare = is_dropped & np.isin(pictures, pictures[~is_dropped])
    said = np.where(is_spare, NO_ANSWER, roster.answers)
    readable = np.flatnonzero(encoded.readable)
    ranks = (said == NO_ANSWER, ~roster.trusted, ~roster.included)
    readable = readable[np.lexsort([rank[readable] for rank in ranks])]
    kinds = (pictures * len(Role) + roster.roles) * roster.classes + given
    keys = np.unique(kinds[readable], return_inverse=True)[1]
    by_answer = np.argsort(said[readable] == NO_ANSWER, kind="stable")
    speakers = readable[by_answer[np.unique(keys[by_answer], return_index=True)[1]]]
    chosen, place = np.sort(speakers), np.zeros(len(roster), int)
    place[readable] = np.searchsorted(chosen, speakers[keys])

    candidates = readable[np.isin(readable, chosen) & roster.included[readable]]
    counted = candidates[np.unique(pictures[candidates], return_index=True)[1]]
    counts = np.isin(chosen, counted)
    if not (counts & roster.web[chosen]).any():  # Every web file copies a trusted photo.
        counts |= (roster.web & roster.included)[chosen]
    features = Selection(encoded.features, chosen)
    rows = Rows(
        features=features[:] if len(chosen) <= _HELD_IN_MEMORY else features,
        widths=tuple(encoded.widths.tolist()),
        roles=roster.roles[chosen],
        labels=given[chosen],
        answers=said[chosen],
        counts=counts,
        were_unlabelled=roster.given[chosen] == OUTLIER,
        in_scene=(encoded.in_scene & roster.included)[chosen],
        has_trained=np.broadcast_to(encoded.has_trained, len(roster))[chosen],
        classes=roster.classes,
    )
    return rows, place
