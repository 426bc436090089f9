"""Our contender of the step rows: the trainer's own compiled step, from the peer's weights."""

import itertools

import jax
import numpy as np

from benchmarks.timing.loader_jax import create_feed
from benchmarks.timing.race import Contender
from fopro_jax.cache import cache_compilations
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.registry import from_torch
from fopro_jax.jobs.plan import create_backbone
from fopro_jax.training.devices import Devices
from fopro_jax.training.loop import start_optimizer
from fopro_jax.webly.fopro import FoPro, Memory
from fopro_jax.webly.memory import Prototypes, Queue
from fopro_jax.webly.state import Batch, TrainState


def to_state(config, weights):
    """The state of torch_fopro.FoPro as ours, without the optimiser's."""

    def encoder(prefix):
        if not config.encoder.trained_share:
            return {"params": {}, "batch_stats": {}}
        return from_torch(config.encoder.name, weights, prefix)

    def linear(name):
        bias = {"bias": weights[f"{name}.bias"]} if f"{name}.bias" in weights else {}
        return {"kernel": weights[f"{name}.weight"].T, **bias}

    def perceptron(name):
        layers = range(2 if config.fopro.hidden_width else 1)
        return {f"Dense_{index}": linear(f"{name}.{2 * index}") for index in layers}

    online = encoder("encoder.")
    params = {
        "encoder": online["params"],
        **{name: linear(name) for name in ("classifier", "auxiliary")},
        **{name: perceptron(name) for name in ("projector", "reconstructor")},
        "relation": {
            "embedding": weights["relation_embedding.weight"].T,
            "prototype": weights["relation_prototype.weight"].T,
            "output": weights["relation_output.weight"][0],
        },
    }
    memory = Memory(
        encoder("momentum_encoder."),
        Queue(weights["queue"], np.int32(weights["head"] % len(weights["queue"]))),
        Prototypes(*map(weights.get, ("prototypes", "temperatures", "distance_sums", "counts"))),
    )
    # Step 0 would end an epoch, and renew the temperatures.
    return TrainState(np.int32(1), params, {"encoder": online["batch_stats"]}, (), memory)


def to_batch(weak, strong, labels, trusted):
    rows = np.arange(len(labels), dtype=np.int32)
    return Batch(weak, strong, rows, labels.astype(np.int32), trusted, trusted, rows >= 0)


def last_stage(config, classes):
    roster = Roster.create(np.arange(classes), np.arange(0), classes)
    return FoPro(config, create_backbone(config), roster).stages()[-1]


def contender(config, weights, batches):
    """`batches` are arrays that stay on the device, or a folder of images to read them from."""
    cache_compilations()
    devices = Devices(devices=jax.devices()[:1])
    stage = last_stage(config, len(weights["prototypes"]))
    state = jax.jit(start_optimizer, static_argnums=0)(stage, to_state(config, weights))
    if isinstance(batches, list):
        return stepping(devices, stage, state, [devices.split(to_batch(*x)) for x in batches])
    return stepping(devices, stage, state, _read(create_feed(config, batches, devices)))


def stepping(devices, stage, state, batches):
    """A list of `batches` repeats."""
    state, key = devices.replicate((state, jax.random.PRNGKey(0)))
    step = devices.compile_step(stage)
    stream = itertools.cycle(batches) if isinstance(batches, list) else batches

    def run(count):
        nonlocal state
        metrics = None
        for batch in itertools.islice(stream, count):
            before, (state, metrics) = metrics, step(state, batch, key)
            jax.block_until_ready(before)  # As the training loop does.
        return float(jax.block_until_ready((state, metrics))[1]["loss"])

    def device_bytes():
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]

    return Contender(run, None if jax.default_backend() == "cpu" else device_bytes)


def _read(feed):
    with feed.batches(0, 10**9, strong=True) as batches:
        yield from batches
