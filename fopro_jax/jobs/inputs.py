"""The image sets of a run, opened and matched by class name."""

import dataclasses
import difflib
import functools
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.data.image_set import ImageSet, locate
from fopro_jax.data.roster import Role, Roster
from fopro_jax.data.sources import (
    Located,
    Source,
    open_classes,
    open_images,
    open_source,
    open_unlabelled,
)
from fopro_jax.data.stores import Files
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.contents import content_id, content_ids
from fopro_jax.formats.name_maps import class_key, read_name_map
from fopro_jax.review.catalogue import Catalogue

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sets:
    """All but `unlabelled` share their classes. `tests` holds `test` and `web_test`, if given.

    Without web files, `web` is empty, and its origin is what gave the classes.
    `locations` says how to open each source again, from any folder. `aliases` are as a model's.
    """

    web: ImageSet
    shots: ImageSet
    unlabelled: ImageSet
    tests: dict[str, ImageSet]
    locations: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.web.class_names

    @property
    def by_role(self) -> dict[Role, ImageSet]:
        """In the roster's order."""
        return {Role.WEB: self.web, Role.TRUSTED: self.shots, Role.UNLABELLED: self.unlabelled}

    def edited(self, names: Mapping[str, str]) -> "Sets":
        """A class takes its new name, or is removed if that is "". Other names are added."""
        if not names and all(x.class_names == self.class_names for x in self.tests.values()):
            return self
        aliases = {old: new for old, new in names.items() if old != new}
        web = self.web.renamed(aliases)
        added = (name for name, new in names.items() if name not in self.class_names and new)
        classes = tuple(dict.fromkeys([*web.class_names, *map(names.__getitem__, added)]))
        shots, *tests = (
            images.renamed(aliases).with_classes(classes)
            for images in (self.shots, *self.tests.values())
        )
        named = dict(zip(self.tests, tests, strict=True))
        return Sets(
            web.with_classes(classes), shots, self.unlabelled, named, self.locations, aliases
        )

    def describe(self) -> dict[str, dict[str, object]]:
        """What config.json records, to tell later whether the images have changed."""
        named = {role.source: images for role, images in self.by_role.items()} | self.tests
        return {
            name: {
                "origin": images.origin,
                "location": self.locations.get(name),
                "images": len(images),
                "digest": images.signature(),
            }
            for name, images in named.items()
            if len(images)
        }

    def roster(self) -> Roster:
        roster = Roster.create(
            self.web.labels, self.shots.labels, len(self.class_names), len(self.unlabelled)
        )
        if self.web.class_weights is None:
            return roster
        return dataclasses.replace(roster, class_weights=self.web.class_weights)

    def check_usable(self, roster: Roster, readable: Any = True, is_named: Any = False) -> None:
        """Refuses a run with a class that nothing would teach. bool[N], bool[C]."""
        if not np.any((usable := roster.included & readable) & roster.web) and len(self.web):
            raise FoproError(f"{self.web.origin} has no usable image. Check the folder.")
        taught = roster.labels[usable & (roster.web | roster.trusted)]
        if len(empty := np.flatnonzero(~(np.isin(range(roster.classes), taught) | is_named))):
            raise FoproError(
                f"{self.web.origin} has no usable image of "
                f"{first_few([self.class_names[label] for label in empty])}. "
                "Add some, or remove the class."
            )

    def locate(self, row: int) -> tuple[ImageSet, int]:
        """The set that holds a row of the roster, and its index there."""
        return locate(self.by_role.values(), row)

    def take(self, rows: Sequence[int]) -> Iterator[ImageSet]:
        """The images of these sorted rows, set by set."""
        for images, found in itertools.groupby(map(self.locate, rows), key=lambda pair: pair[0]):
            yield images.take([index for _, index in found])

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        roster, sets = self.roster(), self.by_role.values()
        return Catalogue(
            class_names=self.class_names,
            aliases=self.aliases,
            roles=roster.roles,
            paths=[path for images in sets for path in images.paths],
            labels=roster.given,
            read_content=functools.cache(lambda row: content_id(*self.locate(row))),
            read_contents=lambda: [content for images in sets for content in content_ids(images)],
        )


def open_sets(
    web: Source | None,
    real: Source | None,
    tests: Mapping[str, Source | None],
    shots: int | None,
    shot_seed: int,
    *,
    unlabelled: Sequence[str | Path] = (),
    names: str | Path | None = None,
    fewest_classes: int = 2,
    later_classes: Sequence[str] = (),
) -> Sets:
    """A class needs a web folder, trusted photos, or an entry in `names`.

    The tests may also have `later_classes`, which `Sets.edited` is to make.
    """
    pool = open_unlabelled(unlabelled) if unlabelled else None
    sources = {"web": web, "real": real, "unlabelled": pool and pool.origin, **tests}
    if real is None and shots:
        raise FoproError("--shots needs --real, the folder of trusted photos.")
    if web is None:
        photos = None if real is None else open_source(real)
        web = _no_images(str(names)) if photos is None else photos.take([])
    else:
        web = open_classes(web) if fewest_classes < 2 else open_source(web)
        photos = None if real is None else _open_photos(real, web)
    if photos is not None:
        own = [photos.class_names[label] for label in np.unique(photos.labels)]
        web = _with_more(web, own, photos.origin)
    web = _with_named(web, names) if names else web
    classes = web.class_names
    if len(classes) < fewest_classes:
        found = f"only the class {first_few(classes)}" if classes else "no class"
        raise FoproError(
            f"{web.origin} has {found}. Give two classes or more: one folder per class, or one "
            "line of --names."
        )
    trusted = web.take([])
    if photos is not None:
        trusted = photos.with_classes(classes).shots(shots, shot_seed or None)
        if shots != 0 and len(lacking := np.setdiff1d(np.arange(len(classes)), trusted.labels)):
            logger.warning("No trusted photos of %s.", first_few([classes[k] for k in lacking]))
    keys = set(map(class_key, classes))
    classes += tuple({class_key(x): x for x in later_classes if class_key(x) not in keys}.values())
    return Sets(
        web,
        trusted,
        pool or web.take([]),
        {name: open_source(test, classes) for name, test in tests.items() if test is not None},
        {name: _location(source) for name, source in sources.items() if source is not None},
    )


def reopen(record: Mapping[str, Any], source: Source | None = None) -> ImageSet:
    """One of config.json's `inputs`, or `source` in its place if its images have moved."""
    return open_classes(recorded_source(record) if source is None else source)


def recorded_source(record: Mapping[str, Any]) -> Source:
    """Where one of config.json's `inputs` is."""
    spec, root = record.get("location") or (record["origin"], None)
    # A run may have moved together with its images.
    spec = spec if spec.startswith("tfds:") or Path(spec).exists() else record["origin"]
    return spec if root is None else Located(spec, root)


def check_outside(workdir: Path, *sources: Source | None) -> None:
    """Refuses a run folder among the user's images, where it would become a class."""
    for source in sources:
        spec = source.spec if isinstance(source, Located) else source
        if isinstance(spec, str | Path) and workdir.resolve().is_relative_to(
            os.path.realpath(_absolute(spec))
        ):
            raise FoproError(f"--workdir {workdir} is inside {spec}. Choose a folder elsewhere.")


def _open_photos(real: Source, web: ImageSet) -> ImageSet:
    if not isinstance(real, str | Path | Located):
        return open_source(real)
    if len(web.class_names) == 1 and "/" not in min(web.paths, key=lambda path: path.count("/")):
        photos = open_classes(real)  # Of a folder that is one class, so may the photos' be.
        is_one = len(photos.class_names) == 1
        return dataclasses.replace(photos, class_names=web.class_names) if is_one else photos
    spec, root = real if isinstance(real, Located) else (real, None)
    return open_images(spec, root, web.class_names)


def _no_images(origin: str) -> ImageSet:
    labels, store = np.zeros(0, np.int32), Files(Path())
    return ImageSet(paths=[], labels=labels, class_names=(), origin=origin, store=store)


def _with_more(web: ImageSet, own: list[str], origin: str) -> ImageSet:
    """With the classes that only `origin` has. A slip of the pen must not become one."""
    web_keys, own_keys = (
        {class_key(name): name for name in names} for names in (web.class_names, own)
    )
    extra = [name for name in own if class_key(name) not in web_keys]
    unmatched = [key for key in web_keys if key not in own_keys]
    for name in extra:
        close = difflib.get_close_matches(class_key(name), unmatched, n=1, cutoff=0.8)
        if close or (unmatched and len(extra) == len(own)):
            other = web_keys[(close or unmatched)[0]]
            raise FoproError(
                f"{origin} has the class {name!r}, and {web.origin} has {other!r} instead. "
                f"If they are one class, spell it alike. If not, add the second to {origin}."
            )
    if extra and web.class_names:
        logger.info("%s has no images of %s.", web.origin, first_few(extra))
    return web.with_classes([*web.class_names, *extra])


def _with_named(web: ImageSet, names: str | Path) -> ImageSet:
    """Beside web files, an id with a name must have a folder: the map may be of all ImageNet."""
    folder, taken = Path(web.origin), set(map(class_key, web.class_names))
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    empty = [path.name for path in children if path.is_dir() and class_key(path.name) not in taken]
    listed = read_name_map(names, [*web.class_names, *empty], lists=True)
    web = web.with_classes([*web.class_names, *(name for name in empty if name in listed)])
    own = [key for key, name in listed.items() if key in web.class_names or not (name and len(web))]
    if left := sorted(listed.keys() - set(own)):
        logger.info("%s has no folder of %s, which are left out.", web.origin, first_few(left))
    return _with_more(web, list(filter(None, own)), str(names))


def _location(source: Source) -> list[str | None] | None:
    if not isinstance(source, str | Path | Located):
        return None
    spec, root = source if isinstance(source, Located) else (source, None)
    is_tfds = str(spec).startswith("tfds:")
    return [str(spec) if is_tfds else _absolute(spec), None if root is None else _absolute(root)]


def _absolute(path: str | Path) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (Path's raises on "~photos")
