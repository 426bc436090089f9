"""The frozen encoders that a config names, and what they make of a run's images."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.roster import Role
from fopro_jax.encoders.names import NAME_ENCODER
from fopro_jax.encoders.registry import load_variables, nearest_image_size, weights_fingerprint
from fopro_jax.features.embedder import Embedder, embed_together
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.features.products import Product
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.warm_start import WarmStart
from fopro_jax.training import hosts
from fopro_jax.vectors import side_by_side

_SIGLIP_SIZE = 224
_TITLES = "web files", "trusted photos", "unlabelled photos"


def main_encoder(config: ConfigDict, warm: WarmStart | None = None) -> FrozenEncoder:
    """The config's `encoder`, with its weights or a warm start's."""
    name, weights = config.encoder.name, config.encoder.weights
    return FrozenEncoder(
        name=name,
        variables=warm.encoder
        if warm
        else load_variables(name, weights, image_size=config.image_size, seed=config.seed),
        image_size=config.image_size,
        crop_fraction=config.views.crop_fraction,
        crops_wide=True,
        views=config.views.test,
        precision=config.precision,
        fingerprint=warm.fingerprint() if warm else weights_fingerprint(name, weights, config.seed),
    )


def recipe_encoders(config: ConfigDict, main: FrozenEncoder) -> tuple[FrozenEncoder, ...]:
    """The partner comes first, since name vectors stand for the first channels."""
    main, name, weights = (
        dataclasses.replace(main, crops_wide=False),
        config.partner.name,
        config.partner.weights,
    )
    if name == "none":
        return (main,)
    size = nearest_image_size(name, config.image_size)
    partner = dataclasses.replace(
        main,
        name=name,
        variables=load_variables(name, weights, image_size=size, seed=config.seed),
        image_size=size,
        crop_fraction=1.0,
        views=("whole",),
        fingerprint=weights_fingerprint(name, weights, config.seed),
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
) -> tuple[DiskRows, tuple[int, ...], np.ndarray]:
    """Features [N, D] as `Rows` holds them, each encoder's width, and bool[N]: the readable.

    Each host encodes its share of the images, and writes everyone's features to its own disk.
    The products in `also` are cached on the way.
    """
    widths = tuple(encoder.whole.output.shape[-1] for encoder in encoders)
    width, readable = sum(widths), []

    def marked(features: np.ndarray | None) -> np.ndarray:
        """One more channel tells the other hosts whether the image could be read."""
        return np.zeros(width + 1) if features is None else np.append(features, [1])

    def chunks() -> Iterator[np.ndarray]:
        for role, images in sets.by_role.items():
            own = images.take(hosts.own_rows(len(images)))
            rows = map(marked, _encode_images(encoders, own, role, views, also))
            for chunk in hosts.exchange_rows(rows, len(images), (width + 1,), np.float16):
                readable.append(chunk[:, -1] > 0)
                yield chunk[:, :-1]

    features = DiskRows.collect(chunks(), width, np.float16)
    return features, widths, np.concatenate(readable)


def _encode_images(
    encoders: Sequence[FrozenEncoder],
    images: ImageSet,
    role: Role,
    views: ConfigDict,
    also: Sequence[Product],
) -> Iterator[np.ndarray | None]:
    """For each image in order, its features [D], or None if it cannot be read.

    The last encoder sees real photos in `views.shots`, and web files in the first of those.
    """
    wanted = []
    for encoder in encoders:
        own = views.shots if encoder is encoders[-1] else encoder.views
        if role == Role.WEB:
            wanted.append((encoder.quick if views.quick else encoder.whole, own[:1]))
        else:
            wanted.append((encoder.whole, own))
    for outputs in embed_together(wanted, images, f"Encoding {_TITLES[role]}", also=also):
        if isinstance(outputs, UnreadableImage):
            yield None
        else:
            yield side_by_side([one.mean(axis=0, dtype=np.float32) for one in outputs])


def embed_on_all_hosts(
    embedder: Embedder, images: ImageSet, views: tuple[str, ...], description: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each host embeds its share of the images, and gets them all."""
    count = len(images)
    outputs, readable = embedder.embed(images.take(hosts.own_rows(count)), views, description)
    return hosts.all_rows(outputs, count), hosts.all_rows(readable, count)
