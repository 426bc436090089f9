"""The views of a roster's rows, made on the host: from images, or from cached frozen work.

Worker processes run this, so it imports no JAX.
"""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from fopro_jax.data.image_set import ImageSet, locate
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.resizing import resize
from fopro_jax.data.views import FixedView, decode_side, fixed_decode_side, random_cut
from fopro_jax.webly.sampler import Sampler, Switch

PADDING = -1


class Views(NamedTuple):
    rows: np.ndarray
    weak: np.ndarray
    strong: np.ndarray | None
    readable: np.ndarray


class Inputs(Protocol):
    """Thread-safe. A row of PADDING comes back as unreadable."""

    def random(self, rows: np.ndarray, seeds: np.ndarray, strong: bool) -> Views:
        """Views for training. Each image's depend on its row and its seed alone."""

    def fixed(self, rows: np.ndarray) -> Views:
        """The first of `views.shots`, with no augmentation."""


@dataclasses.dataclass(frozen=True)
class CachedInputs:
    """Outputs of the frozen blocks: web [N, 1, ...] and shots [S, views, ...]."""

    web: np.ndarray
    shots: np.ndarray
    readable: np.ndarray

    def random(self, rows: np.ndarray, seeds: np.ndarray, strong: bool) -> Views:
        count = self.shots.shape[1]
        second = self._take(rows, seeds // count % count) if strong else None
        return Views(rows, self._take(rows, seeds % count), second, self._is_readable(rows))

    def fixed(self, rows: np.ndarray) -> Views:
        return Views(rows, self._take(rows, np.zeros_like(rows)), None, self._is_readable(rows))

    def _take(self, rows: np.ndarray, shot_views: np.ndarray) -> np.ndarray:
        is_shot = rows >= len(self.web)
        taken = np.asarray(self.web[np.where(is_shot, 0, rows), 0])
        taken[is_shot] = self.shots[rows[is_shot] - len(self.web), shot_views[is_shot]]
        return taken

    def _is_readable(self, rows: np.ndarray) -> np.ndarray:
        return self.readable[rows] & (rows != PADDING)


@dataclasses.dataclass(frozen=True)
class ImageInputs:
    """Images, decoded when they are met. One decode serves both views.

    The `sets` follow each other as the roster's rows do.
    """

    sets: tuple[ImageSet, ...]
    image_size: int
    views: ConfigDict

    def random(self, rows: np.ndarray, seeds: np.ndarray, strong: bool) -> Views:
        areas = [self.views.weak.min_area] + ([self.views.strong.min_area] if strong else [])
        size, flip = self.image_size, self.views.flip
        pixels = np.zeros((len(areas), len(rows), size, size, 3), np.uint8)
        readable = np.zeros(len(rows), bool)
        for place, (row, seed) in enumerate(zip(rows.tolist(), seeds.tolist(), strict=True)):
            if image := self._decode(row, decode_side(size, min(areas))):
                rng, readable[place] = np.random.default_rng(seed), True
                cuts = [random_cut(*image.size, rng, area, flip) for area in areas]
                views = resize(image, cuts, size, "bilinear")
                for batch, view in zip(pixels, views, strict=True):
                    batch[place] = view
        return Views(rows, pixels[0], pixels[1] if strong else None, readable)

    def fixed(self, rows: np.ndarray) -> Views:
        size, fraction = self.image_size, self.views.crop_fraction
        view = FixedView(self.views.shots[0], size, fraction)
        pixels = np.zeros((len(rows), size, size, 3), np.uint8)
        readable = np.zeros(len(rows), bool)
        for place, row in enumerate(rows.tolist()):
            if image := self._decode(row, fixed_decode_side(size, fraction)):
                pixels[place], readable[place] = view.of(image), True
        return Views(rows, pixels, None, readable)

    def for_workers(self) -> "ImageInputs":
        return dataclasses.replace(self, sets=tuple(one.for_workers() for one in self.sets))

    def _decode(self, row: int, min_side: int) -> Image.Image | None:
        if row == PADDING:
            return None
        images, index = locate(self.sets, row)
        try:
            return decode_image(images.read(index), min_side)
        except UnreadableImage:
            return None


@dataclasses.dataclass(frozen=True)
class Draws:
    """Every step's batch in pieces. `places` are each piece's in the global batch."""

    inputs: Inputs
    sampler: Sampler | Switch
    seed: int
    batch_size: int
    places: np.ndarray
    strong: bool

    def load(self, job: np.ndarray) -> Views:
        """The one number in `job` counts pieces from the first step on."""
        step, piece = divmod(job.item(), len(self.places))
        seeds = np.random.default_rng([self.seed, 2, step]).integers(2**62, size=self.batch_size)
        rows, places = self.sampler.rows(step), self.places[piece]
        return self.inputs.random(at_places(rows, places), at_places(seeds, places), self.strong)


def at_places(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Some of a global batch's values. Places past its end give PADDING."""
    return np.append(values, np.full(1, PADDING, values.dtype))[np.minimum(places, len(values))]
