"""Builds a run's parts from its config: the encoder's two halves, the inputs and the feed."""

import dataclasses
import functools
import hashlib
import math

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Encoder, Variables, select_blocks
from fopro_jax.encoders.registry import create_encoder, load_variables, weights_fingerprint
from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.embedder import Embedder
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.model import Model
from fopro_jax.precision import compute_dtype
from fopro_jax.training import hosts
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import CachedInputs, ImageInputs, Inputs
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.method import Method
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.state import Params, TrainState


@dataclasses.dataclass(frozen=True)
class Setup:
    """`variables` are the whole encoder's, as loaded. `fingerprint` names them if any is frozen."""

    method: Method
    feed: Feed
    variables: Variables
    fingerprint: str | None
    warm_heads: Params | None = None

    @property
    def trained_variables(self) -> Variables:
        backbone = self.method.backbone
        return select_blocks(self.variables, backbone.start, backbone.encoder.num_blocks)

    def model(self, state: TrainState, class_names: tuple[str, ...]) -> Model:
        config, backbone, state = self.method.config, self.method.backbone, on_host(state)
        loaded = on_host(self.variables)
        return Model(
            class_names=class_names,
            encoder_name=config.encoder.name,
            image_size=config.image_size,
            crop_fraction=config.views.crop_fraction,
            views=config.views.test,
            precision=config.precision,
            fingerprint=None if backbone.trains else self.fingerprint,
            encoder={
                "params": loaded["params"] | state.params["encoder"],
                "batch_stats": loaded["batch_stats"] | state.batch_stats["encoder"],
            },
            readout=on_host(self.method.readout(state)),
        )


def create_backbone(config: ConfigDict) -> Backbone:
    settings = config.encoder
    encoder = create_encoder(
        settings.name, dtype=compute_dtype(config.precision), remat=settings.remat
    )
    return Backbone(
        encoder=encoder,
        start=encoder.num_blocks - math.ceil(settings.trained_share * encoder.num_blocks - 1e-6),
        width=_feature_width(encoder, config.image_size),
        batch_size=config.batch_size,
        group_size=settings.group_size,
        weak_ops=config.views.weak.ops,
        strong_ops=config.views.strong.ops,
        feature_dropout=config.views.feature_dropout,
    )


@functools.cache
def _feature_width(encoder: Encoder, image_size: int) -> int:
    image = jax.ShapeDtypeStruct((1, image_size, image_size, 3), jnp.float32)
    return jax.eval_shape(encoder.init_with_output, jax.random.key(0), image)[0].shape[-1]


def set_up(config: ConfigDict, sets: Sets, roster: Roster, devices: Devices) -> Setup:
    """Loads the encoder, and runs its frozen blocks over the images that are not yet cached."""
    name, weights, backbone = config.encoder.name, config.encoder.weights, create_backbone(config)
    rows = hashlib.sha256(roster.labels.tobytes() + roster.included.tobytes()).hexdigest()
    hosts.check_same(settings=config.to_dict(), images=[rows, len(sets.web), len(sets.shots)])
    with hosts.together():
        warm = load_warm_start(config, sets.web.class_names) if config.warm_start else None
        variables = (
            warm.encoder
            if warm
            else load_variables(name, weights, image_size=config.image_size, seed=config.seed)
        )
    inputs: Inputs = ImageInputs(sets.web, sets.shots, config.image_size, config.views)
    fingerprint = None
    if backbone.start:
        fingerprint = (
            warm.fingerprint() if warm else weights_fingerprint(name, weights, config.seed)
        )
        embedder = Embedder(
            encoder=backbone.encoder,
            variables=variables,
            stop=backbone.start,
            image_size=config.image_size,
            crop_fraction=config.views.crop_fraction,
            fingerprint=fingerprint,
        )
        web, web_readable = _embed(embedder, sets.web, config.views.shots[:1], "web images")
        shots, shots_readable = _embed(embedder, sets.shots, config.views.shots, "trusted photos")
        readable = np.concatenate([web_readable, shots_readable])
        inputs = CachedInputs(web, shots, readable)
        roster = dataclasses.replace(roster, included=roster.included & readable)
    _check_usable(roster, sets)
    method = METHODS[config.method](config, backbone, roster)
    feed = Feed(
        inputs=inputs,
        roster=roster,
        sampler=method.sampler,
        devices=devices,
        batch_size=config.batch_size,
        seed=config.seed,
    )
    return Setup(method, feed, variables, fingerprint, warm.heads if warm else None)


def _embed(
    embedder: Embedder, images: ImageSet, views: tuple[str, ...], description: str
) -> tuple[np.ndarray, np.ndarray]:
    """Each host embeds its share of the images, and gets them all."""
    count = len(images)
    outputs, readable = embedder.embed(images.take(hosts.own_rows(count)), views, description)
    return hosts.all_rows(outputs, count), hosts.all_rows(readable, count)


def _check_usable(roster: Roster, sets: Sets) -> None:
    if not np.any(roster.included & ~roster.trusted):
        raise FoproError(f"{sets.web.origin} has no usable image. Check the folder.")
    empty = np.setdiff1d(np.arange(roster.classes), roster.labels[roster.included])
    if len(empty):
        raise FoproError(
            f"{sets.web.origin} has no usable image of "
            f"{first_few([sets.web.class_names[label] for label in empty])}. "
            "Add some, or remove the class."
        )
