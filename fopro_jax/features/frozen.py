"""A whole encoder with its weights and its own preprocessing: one vector for each image."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.features.embedder import Embedder, embed_together
from fopro_jax.features.products import Product
from fopro_jax.features.sweep import Images
from fopro_jax.features.weights import Weights
from fopro_jax.precision import compute_dtype


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FrozenEncoder:
    """A model has one or more.

    Attributes:
        crops_wide: Whether even a very wide or tall photo is cropped to its centre.
        views: The fixed views whose features are averaged for a photo.
    """

    name: str
    weights: Weights = dataclasses.field(repr=False)
    image_size: int
    crop_fraction: float
    crops_wide: bool
    views: tuple[str, ...]
    fast_resize: bool = True
    precision: str

    def embedder(self, stop: int | None = None) -> Embedder:
        """For the blocks before `stop`, or all."""
        encoder = create_encoder(self.name, dtype=compute_dtype(self.precision))
        return Embedder(
            encoder=encoder,
            weights=self.weights,
            stop=encoder.num_blocks if stop is None else stop,
            image_size=self.image_size,
            crop_fraction=self.crop_fraction,
            crops_wide=self.crops_wide,
            fast_resize=self.fast_resize,
            precision=self.precision,
        )

    @functools.cached_property
    def whole(self) -> Embedder:
        return self.embedder()

    @functools.cached_property
    def quick(self) -> Embedder:
        """Roughly the same features for less work, if the network has a way. For web files."""
        encoder, size = self.whole.encoder.quick(self.image_size)
        return dataclasses.replace(self.whole, encoder=encoder, image_size=size)


def encode_photos(
    encoders: Sequence[FrozenEncoder],
    images: Images,
    description: str,
    *,
    also: Sequence[Product] = (),
    keep: bool = True,
) -> Iterator[list[np.ndarray] | UnreadableImage]:
    """As `embed_together`, but each encoder gives float32[D]: the mean over its own views."""
    wanted = [(encoder.whole, encoder.views) for encoder in encoders]
    for result in embed_together(wanted, images, description, also=also, keep=keep):
        yield [x.mean(0, dtype=np.float32) for x in result] if isinstance(result, list) else result
