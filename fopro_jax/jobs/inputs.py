"""The image sets of a run, opened and matched by class name."""

import dataclasses
import logging
import os
from pathlib import Path

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import Located, Source, open_source
from fopro_jax.errors import FoproError, first_few

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Sets:
    """All share the web set's classes. `tests` holds `test` and `web_test`, where given."""

    web: ImageSet
    shots: ImageSet
    tests: dict[str, ImageSet]

    def describe(self) -> dict[str, dict[str, object]]:
        """What config.json records, to tell later whether the images have changed."""
        named = {"web": self.web, "real": self.shots, **self.tests}
        return {
            name: {"origin": images.origin, "images": len(images), "digest": images.signature()}
            for name, images in named.items()
            if len(images)
        }

    def roster(self) -> Roster:
        roster = Roster.create(self.web.labels, self.shots.labels, len(self.web.class_names))
        if self.web.class_weights is None:
            return roster
        return dataclasses.replace(roster, class_weights=self.web.class_weights)


def open_sets(
    web: Source,
    real: Source | None,
    tests: dict[str, Source | None],
    shots: int | None,
    shot_seed: int,
) -> Sets:
    web = open_source(web)
    names = web.class_names
    if len(names) < 2:
        raise FoproError(
            f"{web.origin} has only the class {first_few(names)}. "
            "Give a folder that holds one folder per class, for two classes or more."
        )
    if real is None and shots:
        raise FoproError("--shots needs --real, the folder of trusted photos.")
    trusted = web.take([])
    if real is not None:
        trusted = open_source(real, names).shots(shots, shot_seed or None)
        lacking = np.setdiff1d(np.arange(len(names)), trusted.labels)
        if len(lacking) and shots != 0:
            logger.warning(
                "No trusted photos of %s: only web images will teach them.",
                first_few([names[label] for label in lacking]),
            )
    opened = {name: open_source(test, names) for name, test in tests.items() if test is not None}
    return Sets(web, trusted, opened)


def check_outside(workdir: Path, *sources: Source | None) -> None:
    """Refuses a run folder among the user's images, where it would become a class."""
    for source in sources:
        spec = source.spec if isinstance(source, Located) else source
        if isinstance(spec, str | Path) and workdir.resolve().is_relative_to(
            os.path.realpath(os.path.expanduser(spec))  # noqa: PTH111 (Path's raises on "~photos")
        ):
            raise FoproError(f"--workdir {workdir} is inside {spec}. Choose a folder elsewhere.")
