"""What the recipe is given. Shapes: N images, C classes, D feature channels."""

import dataclasses

import numpy as np

from fopro_jax.data.roster import Role
from fopro_jax.recipe.streaming import Features, Selection

NO_ANSWER = -2


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """One row for each picture. Copies must not both count, or they would vouch for each other.

    Attributes:
        features: [N, D]: each encoder's vector at unit length, side by side.
        widths: How many channels each encoder has.
        acuity: For each encoder, its image size over the one that it needs; at most 1.
        roles: [N], of `Role`.
        labels: int[N], as given. They mean nothing for unlabelled photos.
        answers: int[N], the user's word: a class, OUTLIER or NO_ANSWER.
        counts: bool[N], the rows to learn from. The others are only judged.
    """

    features: Features
    widths: tuple[int, ...]
    acuity: tuple[float, ...]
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

    @property
    def is_answered(self) -> np.ndarray:
        return self.answers != NO_ANSWER

    @property
    def stated_labels(self) -> np.ndarray:
        """int[N]: the user's answer where there is one, which may be OUTLIER, else the label."""
        return np.where(self.is_answered, self.answers, self.labels)
