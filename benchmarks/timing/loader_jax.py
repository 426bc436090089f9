"""Our input pipeline: the trainer's feed, then the augmentations that open its step."""

import jax

from benchmarks.timing.race import Contender
from fopro_jax.data.augment import augment
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import open_images
from fopro_jax.training.devices import Devices
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import ImageInputs
from fopro_jax.webly.sampler import Sampler


def create_feed(config, folder, devices):
    images = open_images(folder)
    roster = Roster.create(images.labels, images.labels[:0], len(images.class_names))
    return Feed(
        inputs=ImageInputs(images, images.take([]), config.image_size, config.views),
        roster=roster,
        sampler=Sampler(roster, config.batch_size, 0.0, 0),
        devices=devices,
        batch_size=config.batch_size,
        seed=0,
    )


def contender(config, folder, finish):
    """All on the CPU. Each turn has its own pipeline, so that nothing is prefetched between."""
    jax.config.update("jax_platforms", "cpu")
    feed = create_feed(config, folder, Devices())
    keys = jax.random.split(jax.random.key(0), config.batch_size)

    @jax.jit
    def augmented(keys, batch):
        views = (batch.weak, config.views.weak.ops), (batch.strong, config.views.strong.ops)
        return [augment(keys, images, ops) for images, ops in views]

    def run(count):
        with feed.batches(0, count, strong=True) as batches:
            for batch in batches:
                jax.block_until_ready(augmented(keys, batch) if finish else batch)

    return Contender(run)
