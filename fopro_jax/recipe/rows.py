"""What the recipe is given. Shapes: N images, C classes, D feature channels."""

import dataclasses
from typing import NamedTuple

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
        is_adapted: Whether the last encoder has trained on these images, beside frozen ones.
    """

    features: Features
    widths: np.ndarray
    acuity: np.ndarray
    readable: np.ndarray
    names: np.ndarray
    unwanted: np.ndarray
    cosine_scale: float = 112.67  # SigLIP 2 base's, the only one of format 3.
    is_adapted: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """One row for each picture. Copies must not both count, or they would vouch for each other.

    Attributes:
        features: [N, D]: each encoder's vector at unit length, side by side.
        widths: How many channels each encoder has.
        acuity: For each encoder, its image size over the one that it needs; at most 1.
        cosine_scale: The first encoder's logits for each unit of cosine with a text.
        roles: [N], of `Role`.
        labels: int[N], as given. They mean nothing for unlabelled photos.
        answers: int[N], the user's word: a class, OUTLIER or NO_ANSWER.
        counts: bool[N], the rows to learn from. The others are only judged.
    """

    features: Features
    widths: tuple[int, ...]
    acuity: tuple[float, ...]
    cosine_scale: float = Encoded._field_defaults["cosine_scale"]
    roles: np.ndarray
    labels: np.ndarray
    answers: np.ndarray
    counts: np.ndarray
    classes: int

    @classmethod
    def create(
        cls, features: np.ndarray, roles: np.ndarray, labels: np.ndarray, classes: int
    ) -> "Rows":
        """Rows of one encoder that all count, and that the user has said nothing about."""
        return cls(
            features=features,
            widths=features.shape[1:],
            acuity=(1.0,),
            roles=roles,
            labels=labels,
            answers=np.full(len(labels), NO_ANSWER),
            counts=np.ones(len(labels), bool),
            classes=classes,
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray) -> "Rows":
        """It reads no features."""
        rows, fields = np.arange(len(self))[chosen], ("roles", "labels", "answers", "counts")
        columns = {name: getattr(self, name)[rows] for name in fields}
        return dataclasses.replace(self, features=Selection(self.features, rows), **columns)

    def of(self, role: Role) -> "Rows":
        return self.take(self.roles == role)

    def without_last_encoder(self) -> "Rows":
        features = Selection(self.features, np.arange(len(self)), sum(self.widths[:-1]))
        return dataclasses.replace(
            self, features=features, widths=self.widths[:-1], acuity=self.acuity[:-1]
        )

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
        acuity=tuple(encoded.acuity.tolist()),
        cosine_scale=float(encoded.cosine_scale),
        roles=roster.roles[chosen],
        labels=given[chosen],
        answers=said[chosen],
        counts=counts,
        classes=roster.classes,
    )
    return rows, place
