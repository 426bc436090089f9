"""A finished run, opened again: what it found, its features, and where its images are."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.roster import Role
from fopro_jax.data.sources import Source, open_source
from fopro_jax.data.stores import Files, Store
from fopro_jax.errors import FoproError
from fopro_jax.features.contents import content_of
from fopro_jax.formats.files import check_format, read_json
from fopro_jax.formats.paths import existing_path
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs import records
from fopro_jax.jobs.encoding import FILE, STUDENT_FILE, load_encoded
from fopro_jax.jobs.inputs import Sets, recorded_source
from fopro_jax.jobs.plan import Plan
from fopro_jax.recipe.rows import Encoded
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.findings import Findings

logger = logging.getLogger(__name__)

_PROBES = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StoredRun:
    """`record` is config.json. `moved` says where the images of some of its inputs now are."""

    folder: Path
    record: dict[str, Any]
    findings: Findings
    encoded: Encoded | None
    student: Encoded | None
    moved: Mapping[str, Source]

    @classmethod
    def open(cls, folder: Path, moved: Mapping[str, Source]) -> "StoredRun":
        if not all(locate(folder, name).exists() for name in ("config.json", "labels.csv")):
            raise FoproError(
                f"{folder} has no verdicts. Give the --workdir of a finished `fopro train` or "
                "`fopro clean`."
            )
        record = read_json(locate(folder, "config.json"))
        check_format(record.get("format_version"), folder)
        with ThreadPoolExecutor(1) as pool:  # Features are copied while the verdicts are parsed.
            features = pool.map(functools.partial(load_encoded, folder), (FILE, STUDENT_FILE))
            findings = Findings.load(folder)
        if findings is None:
            raise FoproError(
                f"{folder} is unfinished, or an earlier release made it. Run its `fopro train` "
                "command again with --overwrite, which keeps its corrections."
            )
        if unknown := sorted(moved.keys() - record["inputs"].keys()):
            raise FoproError(f"{folder} has no {unknown[0]} images. Leave that option out.")
        encoded, student = features
        return cls(
            folder=folder,
            record=records.upgraded(record),
            findings=findings,
            encoded=encoded,
            student=student,
            moved=moved,
        )

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        return self.findings.catalogue()

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan.of(records.config_of(self.record))

    @functools.cached_property
    def sets(self) -> Sets:
        """The files that the run judged, whatever has been added since. It has no tests."""
        web, shots, unlabelled = map(self._images, Role)
        return Sets(web, shots, unlabelled, {}, aliases=self.findings.aliases)

    def open_tests(self) -> dict[str, ImageSet]:
        names = (name for name in ("test", "web_test") if name in self.record["inputs"])
        return {name: self._listed(self._source(name)) for name in names}

    def read(self, row: int) -> bytes:
        """The picture that the run judged. Raises UnreadableImage, also if another is there."""
        images, index = self.sets.locate(row)
        if content_of(data := images.read(index)) != self.findings.files[row].content:
            raise UnreadableImage("another picture has taken its place")
        return data

    def read_test(self, content: str) -> bytes:
        """As `read`, for a test photo."""
        path = next((one.path for one in self.findings.tests if one.content == content), None)
        if path is None or content_of(data := self._test_store.read(path)) != content:
            raise UnreadableImage("the run scored no such picture")
        return data

    @functools.cached_property
    def _test_store(self) -> Store:
        return self.open_tests()["test"].store

    def lost_inputs(self) -> list[str]:
        """The inputs, such as `web`, of which a few files were tried and none was found."""

        def is_there(row: int) -> bool:
            try:
                return bool(self.read(row))
            except UnreadableImage:
                return False

        had_content, lost = np.array(list(map(bool, self.catalogue.contents)), bool), []
        for role in Role:
            rows = np.flatnonzero((self.findings.roles == role) & had_content)
            if len(rows) and not any(map(is_there, rows[:: 1 + len(rows) // _PROBES].tolist())):
                lost.append(role.source)
        return lost

    def _source(self, name: str) -> Source:
        return self.moved.get(name) or recorded_source(self.record["inputs"][name])

    def _listed(self, source: Source) -> ImageSet:
        """A list's numbers stand for the classes as they were before any edit."""
        names, edits = self.findings.class_names, self.record.get("class_edits")
        before = tuple(dict.fromkeys([*(edits[0] if edits else ()), *names]))
        return open_source(source, before).renamed(self.findings.aliases).with_classes(names)

    def _images(self, role: Role) -> ImageSet:
        rows, names = np.flatnonzero(self.findings.roles == role), self.findings.class_names
        source = self._source(role.source) if len(rows) else self.folder
        images = ImageSet(
            paths=[self.catalogue.paths[row] for row in rows.tolist()],
            labels=np.maximum(self.catalogue.labels[rows], 0).astype(np.int32),
            class_names=names,
            origin=self.findings.origin if role == Role.WEB else str(source),
            store=Files(self.folder),
        )
        try:
            # The paths are known, so a folder need not be listed.
            if isinstance(source, str | Path) and Path(source).expanduser().is_dir():
                return dataclasses.replace(images, store=Files(existing_path(source).resolve()))
            listed = self._listed(open_source(source) if role == Role.WEB else source)
        except FoproError as error:
            if role.source in self.moved:
                raise
            logger.warning("%s", error)  # Verdicts can be read and corrected without pictures.
            return images
        return dataclasses.replace(images, store=listed.store, class_weights=listed.class_weights)
