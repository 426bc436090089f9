"""The memory that one device needs for a step of each preset of the FoPro paper.

    python benchmarks/preset_memory.py [PRESET ...]

XLA plans the buffers of stage 4's step for one device's share of the batch. Nothing runs.
"""

import sys
from unittest import mock

import jax
import numpy as np

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.jobs.plan import create_backbone
from fopro_jax.studies.markdown import markdown_table
from fopro_jax.training.devices import Devices
from fopro_jax.training.loop import start_optimizer
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.state import Batch

# The classes, and the devices that the authors used.
PRESETS = {
    "web_bird": (200, 4),
    "web_aircraft": (100, 4),
    "web_car": (196, 4),
    "webvision1k": (1000, 8),
    "google500": (500, 8),
}


def trace_step(config, classes, devices):
    """The last stage's step, traced from shapes alone, with the layers that accelerators get."""
    size, count = config.image_size, config.batch_size
    labels, mask = np.arange(count, dtype=np.int32) % classes, np.ones(count, bool)
    images = jax.ShapeDtypeStruct((count, size, size, 3), np.uint8)
    batch, key = Batch(images, images, labels, labels, mask, mask, mask), jax.random.PRNGKey(0)
    with mock.patch("jax.default_backend", return_value="tpu"):
        backbone = create_backbone(config)
        method = METHODS[config.method](config, backbone, Roster.create(labels, labels, classes))
        stage = method.stages()[-1]

        def init(images):
            encoder = {"batch_stats": {}, **backbone.encoder.init(key, images)}
            return start_optimizer(stage, method.init(key, encoder))

        return devices.compile_step(stage).trace(jax.eval_shape(init, images), batch, key)


def gigabytes(name, remat):
    """The state, and the whole step."""
    classes, devices = PRESETS[name]
    settings = {"precision": "float32", "encoder.remat": remat}
    config = load_config(name, settings | {"batch_size": load_config(name).batch_size // devices})
    lowered = trace_step(config, classes, Devices(devices=jax.devices()[:1])).lower()
    plan = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    held = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return plan.alias_size_in_bytes / 1e9, (held + plan.temp_size_in_bytes) / 1e9


def main(names):
    rows = []
    for name in names:
        (state, plain), (_, rematerialised) = gigabytes(name, False), gigabytes(name, True)
        images = load_config(name).batch_size // PRESETS[name][1]
        rows.append([name, str(images), *(f"{gb:.1f}" for gb in (state, plain, rematerialised))])
    print(markdown_table(["Preset", "Images", "State, GB", "Step, GB", "With remat, GB"], *rows))


if __name__ == "__main__":
    main(sys.argv[1:] or PRESETS)
