"""The views of a roster's rows, made on the host: from images, or from cached frozen work."""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.views import decode_side, fixed_decode_side, fixed_view, random_view

PADDING = -1


class Views(NamedTuple):
    weak: np.ndarray
    strong: np.ndarray | None
    readable: np.ndarray


class Inputs(Protocol):
    """Thread-safe. A row of PADDING comes back as unreadable."""

    def random(self, rows: np.ndarray, seeds: np.ndarray, strong: bool) -> Views:
        """Views for training. Each image's depend on its row and its seed alone."""

    def fixed(self, rows: np.ndarray, view: int) -> Views:
        """The view that `views.shots[view]` names."""


@dataclasses.dataclass(frozen=True)
class CachedInputs:
    """Outputs of the frozen blocks: web [N, 1, ...] and shots [S, views, ...]."""

    web: np.ndarray
    shots: np.ndarray
    readable: np.ndarray

    def random(self, rows: np.ndarray, seeds: np.ndarray, strong: bool) -> Views:
        count = self.shots.shape[1]
        second = self._take(rows, seeds // count % count) if strong else None
        return Views(self._take(rows, seeds % count), second, self._is_readable(rows))

    def fixed(self, rows: np.ndarray, view: int) -> Views:
        return Views(self._take(rows, np.full(len(rows), view)), None, self._is_readable(rows))

    def _take(self, rows: np.ndarray, shot_views: np.ndarray) -> np.ndarray:
        is_shot = rows >= len(self.web)
        taken = np.asarray(self.web[np.where(is_shot, 0, rows), 0])
        taken[is_shot] = self.shots[rows[is_shot] - len(self.web), shot_views[is_shot]]
        return taken

    def _is_readable(self, rows: np.ndarray) -> np.ndarray:
        return self.readable[rows] & (rows != PADDING)


@dataclasses.dataclass(frozen=True)
class ImageInputs:
    """Images, decoded when they are met. One decode serves both views."""

    web: ImageSet
    shots: ImageSet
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
                for view, area in zip(pixels, areas, strict=True):
                    view[place] = random_view(image, size, rng, min_area=area, flip=flip)
        return Views(pixels[0], pixels[1] if strong else None, readable)

    def fixed(self, rows: np.ndarray, view: int) -> Views:
        size, fraction = self.image_size, self.views.crop_fraction
        pixels = np.zeros((len(rows), size, size, 3), np.uint8)
        readable = np.zeros(len(rows), bool)
        for place, row in enumerate(rows.tolist()):
            if image := self._decode(row, fixed_decode_side(size, fraction)):
                pixels[place] = fixed_view(image, self.views.shots[view], size, fraction)
                readable[place] = True
        return Views(pixels, None, readable)

    def _decode(self, row: int, min_side: int) -> Image.Image | None:
        if row == PADDING:
            return None
        images, index = (
            (self.web, row) if row < len(self.web) else (self.shots, row - len(self.web))
        )
        try:
            return decode_image(images.read(index), min_side)
        except UnreadableImage:
            return None
