"""The frozen encoders that a config names, and what they make of a run's images."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.image_set import ImageSet
from fopro_jax.encoders.names import NAME_ENCODER
from fopro_jax.encoders.registry import load_variables, nearest_image_size, weights_fingerprint
from fopro_jax.features.embedder import Embedder
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.warm_start import WarmStart
from fopro_jax.training import hosts
from fopro_jax.vectors import unit_rows

_SIGLIP_SIZE = 224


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
    encoders: Sequence[FrozenEncoder], sets: Sets, shot_views: tuple[str, ...]
) -> tuple[np.ndarray, tuple[int, ...], np.ndarray]:
    """Features [N, D] as `Rows` holds them, each encoder's width, and bool[N]: the readable.

    The last encoder sees real photos in `shot_views`, and web images in the first of those.
    """
    widths = tuple(encoder.whole.output.shape[-1] for encoder in encoders)
    count = sum(map(len, sets.by_role.values()))
    features, readable = np.zeros((count, sum(widths)), np.float16), np.ones(count, bool)
    for encoder, block in zip(
        encoders, np.split(features, np.cumsum(widths)[:-1], axis=1), strict=True
    ):
        views, start = shot_views if encoder is encoders[-1] else encoder.views, 0
        for images, title in zip(
            sets.by_role.values(),
            ("web files", "trusted photos", "unlabelled photos"),
            strict=True,
        ):
            own = views[:1] if images is sets.web else views
            outputs, found = embed_on_all_hosts(
                encoder.whole, images, own, f"{title} ({encoder.name})"
            )
            rows, start = slice(start, start + len(images)), start + len(images)
            block[rows] = unit_rows(outputs.mean(axis=1, dtype=np.float32))
            readable[rows] &= found
    return features, widths, readable


def embed_on_all_hosts(
    embedder: Embedder, images: ImageSet, views: tuple[str, ...], description: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each host embeds its share of the images, and gets them all."""
    count = len(images)
    outputs, readable = embedder.embed(images.take(hosts.own_rows(count)), views, description)
    return hosts.all_rows(outputs, count), hosts.all_rows(readable, count)
