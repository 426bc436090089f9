"""From a batch's views to features: augmentation, then the encoder's trained blocks."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from fopro_jax.data.augment import augment
from fopro_jax.encoders.base import BatchGroups, Encoder
from fopro_jax.webly.collective import AXIS, positions
from fopro_jax.webly.state import Batch, Params

_REMAT_IMAGES = 4


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone:
    """The blocks of an encoder from `start` on. There may be none.

    Attributes:
        start: The number of frozen blocks. If 0, batches hold images; else those blocks' output.
        width: D, the number of features.
        batch_size: Of the global batch, without padding.
        group_size: Images that share batch-norm statistics, on whichever devices they lie.
        weak_ops: Augmentations of the weak view of an image.
        strong_ops: Augmentations of the strong view of an image.
        feature_dropout: Makes the strong view where there is no image to augment.
    """

    encoder: Encoder
    start: int
    width: int
    batch_size: int
    group_size: int
    weak_ops: tuple[str, ...] = ()
    strong_ops: tuple[str, ...] = ()
    feature_dropout: float = 0.0

    @property
    def trains(self) -> bool:
        return self.start < self.encoder.num_blocks

    def weak_view(self, batch: Batch, key: Array) -> Array:
        if self.start:
            return batch.weak.astype(jnp.float32)
        return self._augment(image_keys(batch, key, 0), batch.weak, self.weak_ops)

    def strong_view(self, batch: Batch, key: Array) -> Array:
        assert batch.strong is not None, "The stage must ask for the strong view."
        keys = image_keys(batch, key, 1)
        if not self.start:
            return self._augment(keys, batch.strong, self.strong_ops)
        keep, shape = 1 - self.feature_dropout, batch.strong.shape[1:]
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, keep, shape))(keys)
        return batch.strong.astype(jnp.float32) * kept / keep

    def plain_view(self, batch: Batch) -> Array:
        """The weak view with nothing done to it, for judging."""
        if self.start:
            return batch.weak.astype(jnp.float32)
        return self.encoder.normalize(batch.weak)

    def groups(self, batch: Batch, shuffle_key: Array | None = None) -> BatchGroups:
        """Runs of the global batch, or with a key a random partition: shuffled batch norm."""
        count = max(1, round(self.batch_size / self.group_size))
        ids = jnp.arange(self.batch_size) * count // self.batch_size
        if shuffle_key is not None:
            ids = jax.random.permutation(shuffle_key, ids)
        ids = jnp.take(ids, positions(len(batch.valid)), mode="clip")
        return BatchGroups(jnp.where(batch.valid, ids, -1), count, AXIS)

    def train(
        self, params: Params, stats: Params, view: Array, groups: BatchGroups
    ) -> tuple[Array, Params]:
        """Features [B, D] under the batch's own statistics, and the new running statistics."""
        if self.encoder.remat and not stats:
            # Without batch norm no image depends on another, so gradients can accumulate.
            whole = dataclasses.replace(self, encoder=self.encoder.clone(remat=False))
            encode = jax.checkpoint(lambda one: whole.infer(params, stats, one[None])[0])
            return jax.lax.map(encode, view, batch_size=_REMAT_IMAGES), stats
        features, updated = self.encoder.apply(
            {"params": params, "batch_stats": stats},
            view,
            groups=groups,
            start=self.start,
            mutable="batch_stats",
        )
        return features, updated.get("batch_stats", stats)

    def infer(self, params: Params, stats: Params, view: Array) -> Array:
        """Features [B, D] under the running statistics."""
        variables = {"params": params, "batch_stats": stats}
        return jnp.asarray(self.encoder.apply(variables, view, start=self.start))

    def _augment(self, keys: Array, images: Array, ops: tuple[str, ...]) -> Array:
        return augment(keys, images, ops, self.encoder.dtype, self.encoder.pixel_scale)


def image_keys(batch: Batch, key: Array, view: int) -> Array:
    """A key per image, by its place in the global batch, so the device count does not matter."""
    view_key = jax.random.fold_in(key, view)
    return jax.vmap(lambda place: jax.random.fold_in(view_key, place))(positions(len(batch.valid)))
