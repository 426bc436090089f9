"""The pictures that a model has learnt from, so that no accuracy counts them again."""

import itertools
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fopro_jax.copies.fingerprints import FINGERPRINT, FINGERPRINT_RECIPE, are_copies, fingerprints
from fopro_jax.copies.sketches import SKETCH, SKETCH_RECIPE, SKETCHES, sketch, sketch_each
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.picture import Picture
from fopro_jax.errors import FoproError
from fopro_jax.features.contents import content_ids, content_of
from fopro_jax.features.products import Product
from fopro_jax.formats.replacing_runs import locate

FILE = "seen.npz"
_CONTENT, MOST_SKETCHES = "S23", 20_000


class Seen(NamedTuple):
    """`contents` find the same files. `fingerprints` find other copies, of up to 20,000 pictures.

    Neither shows a picture, since models are shared.
    """

    contents: np.ndarray = np.zeros(0, _CONTENT)
    fingerprints: np.ndarray = np.zeros(0, FINGERPRINT)

    @classmethod
    def of(cls, contents: Sequence[str] | np.ndarray, sketches: np.ndarray) -> "Seen":
        """The last sketches stay if there are too many, so real photos should come last."""
        return cls(np.array(contents, _CONTENT), fingerprints(sketches[-MOST_SKETCHES:]))

    @classmethod
    def of_files(cls, files: Iterable[bytes]) -> "Seen":
        """It holds one file at a time."""
        made = [(content_of(file), sketch(Picture(file))) for file in files]
        sketches = np.frombuffer(b"".join(one for _, one in made), SKETCH)
        return cls.of([content for content, _ in made], sketches)

    def joined(self, other: "Seen") -> "Seen":
        contents, prints = map(np.concatenate, zip(self, other, strict=True))
        return Seen(contents, prints[-MOST_SKETCHES:])

    @property
    def needs(self) -> list[Product]:
        """What `among` will want of each image."""
        return [SKETCHES] if len(self.fingerprints) else []

    def among(self, images: ImageSet) -> np.ndarray:
        """bool[N]: the images that are copies of these."""
        found = np.isin(np.array(content_ids(images), _CONTENT), self.contents)
        if len(self.fingerprints):
            records, copied = (one.data for one in sketch_each(images)), []
            while chunk := b"".join(itertools.islice(records, MOST_SKETCHES)):
                sketches = np.frombuffer(chunk, SKETCH)
                copied.append(are_copies(sketches, self.fingerprints))
            found |= np.concatenate(copied)
        return found

    def save(self, run: Path) -> None:
        np.savez(run / FILE, recipe=FINGERPRINT_RECIPE, **self._asdict())

    @classmethod
    def load(cls, run: Path) -> "Seen":
        """A run of format 1, or an imported one, has no record."""
        if not (path := locate(run, FILE)).exists():
            return cls()
        try:
            with np.load(path) as arrays:
                if arrays["recipe"] == FINGERPRINT_RECIPE:
                    return cls(arrays["contents"], arrays["fingerprints"])
                if arrays["recipe"] == SKETCH_RECIPE:  # Format 3 stored the sketches themselves.
                    return cls.of(arrays["contents"], arrays["sketches"])
                return cls(arrays["contents"])
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FoproError(f"{path} is damaged. Copy it again, or delete it.") from error
