"""Our input pipelines: the trainer's feed, and a frozen pass whose encoders cost nothing."""

import contextlib
import itertools
from unittest import mock

import jax
import numpy as np

from benchmarks.timing.loader_rate import BATCH
from fopro_jax.config import load_config
from fopro_jax.data.augment import augment
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import open_images
from fopro_jax.encoders.base import Block, Encoder
from fopro_jax.encoders.registry import ENCODERS, EncoderSpec
from fopro_jax.features.frozen import FrozenEncoder, encode_views
from fopro_jax.training.devices import Devices
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import ImageInputs
from fopro_jax.webly.sampler import Sampler


def create_feed(config, folder, devices):
    images = open_images(folder)
    roster = Roster.create(images.labels, images.labels[:0], len(images.class_names))
    return Feed(
        inputs=ImageInputs((images,), config.image_size, config.views),
        roster=roster,
        sampler=Sampler(roster, config.batch_size, 0.0, 0),
        devices=devices,
        batch_size=config.batch_size,
        seed=0,
    )


class Corner(Encoder):
    def blocks(self):
        return [Block(lambda x, groups: x[:, :16, :16].reshape(len(x), -1))]


class BilinearCorner(Corner):
    resampling = "bilinear"


def batches(work, folder, cores):
    """Yields once for each BATCH images. The pipeline runs as it would beside an accelerator."""
    config = load_config("default", {"batch_size": BATCH})
    finish = _augmenting(config) if work == "augmented" else lambda batch: batch
    with mock.patch("jax.default_backend", lambda: "gpu"):
        if work == "frozen":
            yield from _frozen(folder, config.image_size)
            return
        fed = create_feed(config, folder, Devices()).batches(0, 10**6, strong=True)
    with fed as loaded:
        for batch in loaded:
            yield jax.block_until_ready(finish(batch))


def _augmenting(config):
    """What opens the trainer's step, compiled for the device that there is."""
    keys = jax.random.split(jax.random.key(0), BATCH)

    @jax.jit
    def augmented(weak, strong):
        views = config.views
        return augment(keys, weak, views.weak.ops), augment(keys, strong, views.strong.ops)

    return lambda batch: augmented(batch.weak, batch.strong)


def _frozen(folder, size):
    """The default's two views of a web file, hashed and cached as they are in a job."""
    images = open_images(folder)
    images = images.take(np.arange(2**18) % len(images))
    specs = {"whole": EncoderSpec(BilinearCorner()), "centre": EncoderSpec(Corner())}
    encoders = [
        FrozenEncoder(
            name=view,
            variables={},
            fingerprint=view,
            image_size=size,
            crop_fraction=1.0,
            crops_wide=True,
            views=(view,),
            precision="float32",
        )
        for view in specs
    ]
    features = encode_views(encoders, images, "")
    with mock.patch.dict(ENCODERS, specs), contextlib.closing(features):
        yield from itertools.islice(features, BATCH - 1, None, BATCH)
