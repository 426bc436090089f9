"""Compares all images of a run, and keeps leaks and ambiguous copies out of training."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from fopro_jax.copies.holding_out import Copies, alike_by_nature, hold_out
from fopro_jax.copies.search import NO_GROUP, group_copies
from fopro_jax.copies.sketches import SKETCH, are_readable, sketch_each
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Roster
from fopro_jax.features.contents import content_ids
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.jobs.inputs import Sets
from fopro_jax.model.seen import MOST_SKETCHES, Seen
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.training import hosts


@dataclasses.dataclass(frozen=True, eq=False)
class Search:
    """`roster` lacks the files that are held out. `copies` is None if none were looked for.

    Attributes:
        is_alike: bool[N], `alike_by_nature`. A fingerprint could not tell these apart.
        in_scene: bool[N], those of them that show the scene that their classes share.
        leaked: For each test set, bool[N]: the images with a copy that trains.
    """

    catalogue: Catalogue
    roster: Roster
    copies: Copies | None = None
    sketches: np.ndarray | DiskRows = dataclasses.field(default_factory=lambda: np.zeros(0, SKETCH))
    leaked: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    is_alike: np.ndarray | np.bool = np.False_
    in_scene: np.ndarray | np.bool = np.False_

    @functools.cached_property
    def pictures(self) -> np.ndarray:
        """int[N], the same for copies."""
        pictures = np.unique(np.array(self.catalogue.contents, "S"), return_inverse=True)[1]
        groups = self.copies.groups if self.copies else {}
        pictures[list(groups)] = len(pictures) + np.array(list(groups.values()), int)
        return pictures

    def has_trained(self, name: str, images: ImageSet) -> np.ndarray:
        """bool[N]: the images of this test set that train, themselves or as copies."""
        is_same = np.isin(np.array(content_ids(images), "S"), self._contents)
        return is_same | self.leaked.get(name, False)

    def seen(self) -> Seen:
        rows = np.flatnonzero((self.roster.included & ~self.is_alike)[: len(self.sketches)])
        return Seen.of(self._contents, self.sketches[rows[-MOST_SKETCHES:]])

    @functools.cached_property
    def _contents(self) -> np.ndarray:
        return np.array(self.catalogue.contents, "S")[self.roster.included]


def search_copies(sets: Sets, roster: Roster, is_wanted: bool) -> Search:
    if not is_wanted:
        return Search(sets.catalogue, roster)
    chunks = (
        chunk.view(SKETCH)[:, 0]
        for images in (*sets.by_role.values(), *sets.tests.values())
        for chunk in hosts.exchange_rows(
            sketch_each(hosts.own_images(images)), len(images), (SKETCH.itemsize,), np.uint8
        )
    )
    sketches = DiskRows.collect(chunks, (), SKETCH)
    photos = range(len(sets.web), len(sets.web) + len(sets.shots))
    leaders, readable = group_copies(sketches, photos), are_readable(sketches)[: len(roster)]
    is_alike, in_scene = alike_by_nature(leaders, roster, np.array(sets.catalogue.contents, "S"))
    if len(rows := np.flatnonzero(is_alike)):
        leaders[rows] = np.append(rows, NO_GROUP)[group_copies(sketches[rows], edited=False)]
    test_paths = [path for images in sets.tests.values() for path in images.paths]
    roster, copies = hold_out(leaders, roster, readable, test_paths, sets.class_names)
    own, *of_tests, _ = np.split(leaders, np.cumsum([len(roster), *map(len, sets.tests.values())]))
    training = own[roster.included & (own != NO_GROUP)]
    leaked = {name: np.isin(x, training) for name, x in zip(sets.tests, of_tests, strict=True)}
    marks = (is_marked[: len(roster)] for is_marked in (is_alike, in_scene))
    return Search(sets.catalogue, roster, copies, sketches, leaked, *marks)
