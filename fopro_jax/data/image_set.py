"""A labelled set of images, whatever its source."""

import collections
import dataclasses
import difflib
import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import numpy.typing as npt

from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.picture import Picture
from fopro_jax.data.shared_paths import SharedPaths
from fopro_jax.data.stores import Store
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key

logger = logging.getLogger(__name__)


def group_by_key(class_names: Sequence[str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for name in class_names:
        groups[class_key(name)].append(name)
    return dict(groups)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ImageSet:
    """An index of N images in C classes. Images are read only on request.

    Attributes:
        paths: [N] unique relative POSIX paths, as they appear in labels.csv.
        labels: [N] int32 indices into class_names.
        class_names: [C].
        origin: What the user called this set, for messages.
        store: Turns a path into bytes.
        class_weights: [C] float32 loss weights, if the source gives any.
        digests: By path, those of the files that this job has read. Subsets share them.
    """

    paths: Sequence[str] = dataclasses.field(repr=False)
    labels: np.ndarray
    class_names: tuple[str, ...]
    origin: str
    store: Store
    class_weights: np.ndarray | None = None
    digests: dict[str, bytes] = dataclasses.field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int) -> bytes:
        """The encoded image. Thread-safe. Raises UnreadableImage."""
        return self.store.read(self.paths[index])

    def picture(self, index: int) -> Picture:
        return Picture(self.read(index))

    def read_digests(self, indices: Iterable[int]) -> list[bytes]:
        """b"" where a file cannot be read."""
        found = []
        for index in indices:
            try:
                found.append(self.picture(index).digest())
            except UnreadableImage:
                found.append(b"")
        return found

    def for_workers(self) -> "ImageSet":
        """The same images, cheap to send to other processes."""
        return dataclasses.replace(self, paths=SharedPaths(self.paths), digests={})

    def file(self, index: int) -> Path | None:
        """The image's file on disk, or None if it is a record in a larger file."""
        return self.store.file(self.paths[index])

    def take(self, indices: npt.ArrayLike) -> "ImageSet":
        """The images at these indices, or under this boolean mask, with the same classes."""
        chosen = np.asarray(indices)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        paths = [self.paths[index] for index in chosen.tolist()]
        return dataclasses.replace(self, paths=paths, labels=self.labels[chosen])

    def signature(self) -> str:
        """A digest that changes when the set does. Opens no image."""
        digest = hashlib.sha256(self.labels.astype("<i4").tobytes())
        if self.class_weights is not None:
            digest.update(self.class_weights.astype("<f4").tobytes())
        for texts in (self.class_names, self.paths, [self.store.stamp(self.paths)]):
            digest.update("\0".join(texts).encode(errors="surrogatepass") + b"\0\0")
        return digest.hexdigest()

    def with_classes(self, class_names: Sequence[str]) -> "ImageSet":
        """The same images, labelled by name with another set's classes. Some may get no image."""
        new_label = self._match(class_names)
        extra = [self.class_names[at] for at in np.unique(self.labels) if new_label[at] < 0]
        if extra:
            closest = difflib.get_close_matches(extra[0], class_names, n=3, cutoff=0)
            raise FoproError(
                f"{self.origin} has classes that are not among the {len(class_names)} known: "
                f"{first_few(extra)}. The closest to {extra[0]!r}: {first_few(closest)}. "
                "Rename them to match, or remove them."
            )
        weights = None
        if self.class_weights is not None:
            weights = np.ones(len(class_names), np.float32)
            weights[new_label[new_label >= 0]] = self.class_weights[new_label >= 0]
        labels = new_label[self.labels]
        return dataclasses.replace(
            self, labels=labels, class_names=tuple(class_names), class_weights=weights
        )

    def renamed(self, aliases: Mapping[str, str]) -> "ImageSet":
        """Classes that get one name are merged, and one that gets "" goes with its images."""
        if not aliases:
            return self
        by_key = {class_key(old): new for old, new in aliases.items()}
        is_alone = {
            x for same in group_by_key(self.class_names).values() if not same[1:] for x in same
        }
        new = [
            aliases.get(name, by_key.get(class_key(name), name) if name in is_alone else name)
            for name in self.class_names
        ]
        index_of = {name: index for index, name in enumerate(dict.fromkeys(filter(None, new)))}
        new_label = np.array([index_of.get(name, -1) for name in new], np.int32)
        weights = self.class_weights
        if weights is not None:
            weights = weights[list(map(new.index, index_of))]
        labels = new_label[self.labels]
        return dataclasses.replace(
            self, labels=labels, class_names=tuple(index_of), class_weights=weights
        ).take(labels >= 0)

    def shots(self, k: int | None, seed: int | None = None) -> "ImageSet":
        """Up to k readable images of each class, or all of them if k is None.

        They are the first by name. With a seed they are a random draw, and the draw for a
        larger k contains the draw for a smaller one.

        Raises:
            FoproError: If most of the images tried, or all of a class, are unreadable.
        """
        if k is not None and k < 0:
            raise FoproError(f"--shots must be 0 or more; got {k}.")

        def rank(index: int) -> str | bytes:
            path = self.paths[index]
            return (
                path if seed is None else hashlib.sha256(ascii((int(seed), path)).encode()).digest()
            )

        chosen: list[list[int]] = [[] for _ in self.class_names]
        skipped: dict[int, str] = {}
        for index in sorted(range(len(self)), key=rank):
            of_class = chosen[self.labels[index]]
            if len(of_class) != k:
                try:
                    decode_image(self.read(index), min_side=1)
                    of_class.append(index)
                except UnreadableImage as reason:
                    skipped[index] = f"{self.paths[index]}: {reason}"
        self._check_skipped(skipped, [len(of_class) for of_class in chosen])
        return self.take([index for of_class in chosen for index in of_class])

    def _check_skipped(self, skipped: dict[int, str], counts: list[int]) -> None:
        """`skipped` says why each image is unreadable; `counts` are the readable ones by class."""
        stranded = [index for index in skipped if not counts[self.labels[index]]]
        if len(skipped) > sum(counts):
            problem = f"{len(skipped):,} of the {len(skipped) + sum(counts):,} photos tried"
        elif stranded:
            names = [self.class_names[label] for label in np.unique(self.labels[stranded])]
            problem = f"all the photos of {first_few(names)}"
        else:
            for why in skipped.values():
                logger.warning("%s: skipping %s.", self.origin, why)
            return
        example = skipped[min(stranded or skipped)]
        raise FoproError(
            f"{self.origin}: {problem} are unreadable, such as {example}. "
            "Replace or remove them. If this is a list, check that its root is the right folder."
        )

    def _match(self, class_names: Sequence[str]) -> np.ndarray:
        """[C] each of this set's classes as an index into class_names, or -1."""
        index_of = {name: index for index, name in enumerate(class_names)}
        by_key = group_by_key(class_names)
        matched: dict[str, str] = {}
        indices = np.full(len(self.class_names), -1, np.int32)
        for label, name in enumerate(self.class_names):
            # An exact match comes first, so that "A" and "a" can be two classes.
            found = [name] if name in index_of else by_key.get(class_key(name), [])
            if len(found) > 1:
                raise FoproError(
                    f"Class {name!r} of {self.origin} could be {found[0]!r} or {found[1]!r}. "
                    "Rename it to exactly one of them."
                )
            if not found:
                continue
            if matched.setdefault(found[0], name) != name:
                raise FoproError(
                    f"Classes {matched[found[0]]!r} and {name!r} of {self.origin} both match "
                    f"{found[0]!r}. Merge them, or rename one."
                )
            indices[label] = index_of[found[0]]
        return indices


def locate(sets: Iterable[ImageSet], row: int) -> tuple[ImageSet, int]:
    """Of sets that follow each other, the one that holds a row, and the row's index there."""
    for images in sets:
        if row < len(images):
            break
        row -= len(images)
    return images, row
