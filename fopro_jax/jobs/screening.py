"""Decides before training which web images may train: by the user's word, and by their copies."""

import dataclasses
import hashlib
import itertools
import logging
from pathlib import Path

import numpy as np

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.per_file import derive
from fopro_jax.formats.files import replacing
from fopro_jax.jobs.inputs import Sets
from fopro_jax.review import duplicates
from fopro_jax.review.copies import Copies, sort_copies
from fopro_jax.review.corrections import (
    Corrections,
    corrected_labels,
    read_corrections,
    write_corrections,
)

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Corrected:
    """All the corrections that a run obeys.

    Attributes:
        by_path: Those that the run folder keeps, overridden by those just given.
        is_new: Whether that differs from what the folder keeps.
        labels: For each corrected web row, its class or OUTLIER.
        roster: The run's roster, obeying them.
    """

    by_path: Corrections
    is_new: bool
    labels: dict[int, int]
    roster: Roster

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.labels).encode()).hexdigest() if self.labels else ""

    def keep_in(self, run: Path) -> None:
        if self.is_new:
            with replacing(run / "corrections.csv") as stream:
                write_corrections(stream, self.by_path)


def gather_corrections(run: Path, file: str | Path | None, sets: Sets) -> Corrected:
    web, kept_file = sets.web, run / "corrections.csv"
    kept = read_corrections(kept_file, web) if kept_file.exists() else {}
    given = {} if file is None else read_corrections(Path(file).expanduser(), web)
    paths = set(web.paths) if given or kept else set()
    if given and paths.isdisjoint(given):
        raise FoproError(
            f"{file} names no file of {web.origin}, but {first_few(list(given), 2)}. "
            f"Write paths as labels.csv does, like {web.paths[0]!r}."
        )
    if given and not any(verdict for verdict, _ in given.values()) and not kept:
        raise FoproError(f"{file} gives no verdict. Fill in a column called verdict or label.")
    merged = {path: entry for path, entry in (kept | given).items() if entry.verdict}
    if strangers := [path for path in merged if path not in paths]:
        logger.warning("%s lacks corrected files: %s.", web.origin, first_few(strangers))
    labels = corrected_labels(merged, web)
    roster = _obey(sets.roster(), labels)
    emptied = np.setdiff1d(web.labels, roster.labels[roster.included])
    if len(emptied) or not roster.included[: len(web)].any():
        names = [web.class_names[label] for label in emptied] or web.class_names
        raise FoproError(
            f"The corrections leave no image of {first_few(names)}. Keep at least one."
        )
    return Corrected(merged, merged != kept, labels, roster)


def hold_out_copies(sets: Sets, roster: Roster) -> tuple[Roster, Copies]:
    """Compares all images of all sets, and keeps leaks and ambiguous copies out of training."""
    every_set = (sets.web, sets.shots, *sets.tests.values())
    sketches = np.zeros(sum(map(len, every_set)), duplicates.SKETCH)
    records = itertools.chain.from_iterable(
        derive(images, duplicates.sketch, duplicates.SKETCH_RECIPE, "finding copies")
        for images in every_set
    )
    for row, record in enumerate(records):
        if record:
            sketches[row] = np.frombuffer(record, duplicates.SKETCH)[0]
    test_paths = [path for images in sets.tests.values() for path in images.paths]
    readable = sketches["size"][: len(roster)].all(axis=1)
    usable = dataclasses.replace(roster, included=roster.included & readable)
    copies = sort_copies(duplicates.group_copies(sketches), usable, test_paths, sets.web)
    included = roster.included.copy()
    included[list(copies.held_out)] = False
    return dataclasses.replace(roster, included=included), copies


def _obey(roster: Roster, corrected: dict[int, int]) -> Roster:
    labels, verified, included = map(np.copy, (roster.labels, roster.verified, roster.included))
    for row, label in corrected.items():
        if label == OUTLIER:
            included[row] = False
        else:
            labels[row], verified[row] = label, True
    return dataclasses.replace(roster, labels=labels, verified=verified, included=included)
