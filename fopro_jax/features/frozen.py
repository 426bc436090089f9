"""A whole encoder with its weights and its own preprocessing: one vector for each image."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.encoders.base import Variables
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.features.embedder import Embedder, Reader
from fopro_jax.precision import compute_dtype


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FrozenEncoder:
    """A model has one or more.

    Attributes:
        crops_wide: Whether even a very wide or tall photo is cropped to its centre.
        views: The fixed views whose features are averaged for a photo.
        fingerprint: Names the weights if none of them trained, which lets features be cached.
    """

    name: str
    variables: Variables = dataclasses.field(repr=False)
    image_size: int
    crop_fraction: float
    crops_wide: bool
    views: tuple[str, ...]
    precision: str
    fingerprint: str | None

    def embedder(self, stop: int | None = None) -> Embedder:
        """For the blocks before `stop`, or all."""
        encoder = create_encoder(self.name, dtype=compute_dtype(self.precision))
        return Embedder(
            encoder=encoder,
            variables=self.variables,
            stop=encoder.num_blocks if stop is None else stop,
            image_size=self.image_size,
            crop_fraction=self.crop_fraction,
            crops_wide=self.crops_wide,
            precision=self.precision,
            fingerprint=self.fingerprint,
        )

    @functools.cached_property
    def whole(self) -> Embedder:
        return self.embedder()

    def encode(
        self, read: Reader, count: int, description: str, *, keep: bool = True
    ) -> Iterator[np.ndarray | UnreadableImage]:
        """For each image in order, float32[D] or why it cannot be read. `keep` caches them."""
        for result in self.whole.stream(read, count, self.views, description, keep=keep):
            yield result.mean(0, dtype=np.float32) if isinstance(result, np.ndarray) else result
