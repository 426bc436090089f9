"""The frozen encoders that a config names, and what they make of a run's images."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Role
from fopro_jax.encoders.names import NAME_ENCODER
from fopro_jax.encoders.registry import nearest_image_size
from fopro_jax.features.embedder import Embedder, Wanted, embed_together
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.features.products import Product
from fopro_jax.features.weights import Weights
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.warm_start import WarmStart
from fopro_jax.training import hosts
from fopro_jax.vectors import side_by_side

_SIGLIP_SIZE, _BLOCK = 224, 64
_TITLES = "web files", "trusted photos", "unlabelled photos"


class Chunk(NamedTuple):
    features: np.ndarray  # float16[B, D]
    readable: np.ndarray  # bool[B]


def main_encoder(config: ConfigDict, warm: WarmStart | None = None) -> FrozenEncoder:
    """The config's `encoder`, with its weights or a warm start's."""
    name, source = config.encoder.name, config.encoder.weights
    return FrozenEncoder(
        name=name,
        weights=Weights.of(warm.encoder, warm.fingerprint())
        if warm
        else Weights.named(name, source, image_size=config.image_size, seed=config.seed),
        image_size=config.image_size,
        crop_fraction=config.views.crop_fraction,
        crops_wide=True,
        views=config.views.test,
        fast_resize=config.views.fast_resize,
        precision=config.precision,
    )


def recipe_encoders(config: ConfigDict, main: FrozenEncoder) -> tuple[FrozenEncoder, ...]:
    """The partner comes first, since name vectors stand for the first channels."""
    main, name = dataclasses.replace(main, crops_wide=False), config.partner.name
    if name == "none":
        return (main,)
    size = nearest_image_size(name, config.image_size)
    partner = dataclasses.replace(
        main,
        name=name,
        weights=Weights.named(name, config.partner.weights, image_size=size, seed=config.seed),
        image_size=size,
        crop_fraction=1.0,
        views=("whole",),
    )
    return partner, main


def acuities(encoders: Sequence[FrozenEncoder]) -> np.ndarray:
    """SigLIP 2 has only ever seen one size, and loses much below it. DINOv2 has seen many."""
    sizes = [one.image_size if one.name == NAME_ENCODER else _SIGLIP_SIZE for one in encoders]
    return np.minimum(np.array(sizes) / _SIGLIP_SIZE, 1)


def encode_sets(
    encoders: Sequence[FrozenEncoder],
    sets: Sets,
    views: ConfigDict,
    also: Sequence[Product],
    *,
    skims: bool,
) -> tuple[DiskRows, tuple[int, ...], np.ndarray]:
    """Features [N, D] as `Rows` holds them, each encoder's width, and bool[N]: the readable.

    The products in `also` are cached on the way. With `skims`, the partner's channels of the web
    files are zeros, for `skim` to fill in.
    """
    widths = tuple(encoder.whole.output.shape[-1] for encoder in encoders)
    readable = []

    def chunks() -> Iterator[np.ndarray]:
        for role, images in sets.by_role.items():
            first = int(skims and role == Role.WEB)
            title = f"{'Skimming' if first else 'Encoding'} {_TITLES[role]}"
            wanted, width = _wanted(encoders, role, views)[first:], sum(widths[first:])
            for features, is_read in _encode_images(wanted, width, images, title, also):
                readable.append(is_read)
                yield np.pad(features, ((0, 0), (sum(widths[:first]), 0)))

    features = DiskRows.collect(chunks(), sum(widths), np.float16)
    return features, widths, np.concatenate(readable)


def encode_with_partner(
    encoders: Sequence[FrozenEncoder],
    web: ImageSet,
    views: ConfigDict,
    rows: np.ndarray,
    title: str,
) -> Iterator[Chunk]:
    wanted, (width,) = _wanted(encoders, Role.WEB, views)[:1], encoders[0].whole.output.shape
    return _encode_images(wanted, width, web.take(rows), title)


def _wanted(encoders: Sequence[FrozenEncoder], role: Role, views: ConfigDict) -> Wanted:
    """The last encoder sees real photos in `views.shots`, and web files in the first of those."""
    wanted = []
    for encoder in encoders:
        own = views.shots if encoder is encoders[-1] else encoder.views
        if role == Role.WEB:
            wanted.append((encoder.quick if views.quick else encoder.whole, own[:1]))
        else:
            wanted.append((encoder.whole, own))
    return wanted


def _encode_images(
    wanted: Wanted, width: int, images: ImageSet, title: str, also: Sequence[Product] = ()
) -> Iterator[Chunk]:
    """Each host encodes its share of the images, and gets everyone's features, in order."""
    own = embed_together(wanted, images.take(hosts.own_rows(len(images))), title, also=also)

    def marked() -> Iterator[np.ndarray]:
        """One more channel tells the other hosts whether the image could be read."""
        while block := list(itertools.islice(own, _BLOCK)):
            rows = np.zeros((len(block), width + 1), np.float32)
            rows[:, -1] = is_read = [isinstance(outputs, list) for outputs in block]
            if parts := list(zip(*itertools.compress(block, is_read), strict=True)):
                means = [np.stack(part, dtype=np.float32).mean(axis=1) for part in parts]
                rows[is_read, :-1] = side_by_side(means)
            yield from rows.astype(np.float16)

    for chunk in hosts.exchange_rows(marked(), len(images), (width + 1,), np.float16):
        yield Chunk(chunk[:, :-1], chunk[:, -1] > 0)


def embed_on_all_hosts(
    embedder: Embedder, images: ImageSet, views: tuple[str, ...], description: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each host embeds its share of the images, and gets them all."""
    count = len(images)
    outputs, readable = embedder.embed(images.take(hosts.own_rows(count)), views, description)
    return hosts.all_rows(outputs, count), hosts.all_rows(readable, count)
