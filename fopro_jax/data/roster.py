"""The images of a training run, a row for each."""

import dataclasses

import numpy as np

OUTLIER = -1  # The label of an image of no class.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Roster:
    """One row per image: the web images in order, then the shots.

    Attributes:
        labels: int32[N].
        trusted: bool[N], the shots.
        verified: bool[N], labels that are not to be corrected: shots, and the user's corrections.
        included: bool[N], the rows that may train. The others are only judged.
        class_weights: float32[C], loss weights.
    """

    labels: np.ndarray
    trusted: np.ndarray
    verified: np.ndarray
    included: np.ndarray
    class_weights: np.ndarray

    @classmethod
    def create(cls, web_labels: np.ndarray, shot_labels: np.ndarray, classes: int) -> "Roster":
        labels = np.concatenate([web_labels, shot_labels]).astype(np.int32)
        trusted = np.arange(len(labels)) >= len(web_labels)
        return cls(
            labels=labels,
            trusted=trusted,
            verified=trusted,
            included=np.ones_like(trusted),
            class_weights=np.ones(classes, np.float32),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.class_weights)


def draw_per_class(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of a random draw of up to `most` of each label, class after class."""
    drawn = np.random.default_rng(seed).permutation(len(labels))
    drawn = drawn[np.argsort(labels[drawn], kind="stable")]
    rank = np.arange(len(drawn)) - np.searchsorted(labels[drawn], labels[drawn])
    return drawn[rank < most]
