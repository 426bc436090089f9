"""Whether `--config finetune` is likely to help a run on frozen encoders, and how long it takes."""

import functools
import math
import timeit
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.mixed_precision import dot_general, mixed_precision
from fopro_jax.jobs.plan import Plan
from fopro_jax.precision import compute_dtype
from fopro_jax.recipe.adapted import has_room
from fopro_jax.recipe.learning import Fitted
from fopro_jax.webly.method import steps_per_epoch

_OPERATIONS = 5.2e5  # For each pixel of a step. The pass after it has two thirds of that.
_SHARE_OF_PEAK = 0.45
_FIXED_SECONDS = 25  # To load, compile and save.


def advise(plan: Plan, fitted: Fitted | None, roster: Roster) -> dict[str, Any]:
    """The entry of metrics.json, if the run has two folders or more."""
    if not fitted or np.count_nonzero(fitted.statistics.web.files) < 2:
        return {}
    advice: dict[str, Any] = {"likely_to_help": has_room(fitted.statistics)}
    tuned = Plan.of(load_config("finetune"))
    if plan.frozen == tuned.frozen:  # Otherwise that config would replace this run's encoders.
        advice["minutes"] = finetuning_minutes(tuned.config, roster)
    return {"finetune": advice}


def finetuning_minutes(config: ConfigDict, roster: Roster) -> int:
    """To train DINOv2-small, and to encode the run's images with it."""
    drawn = sum(config.epochs) * steps_per_epoch(config, roster) * config.batch_size
    pixels = drawn * config.adapt.image_size**2 + len(roster) * config.image_size**2 * 2 / 3
    seconds = pixels * _OPERATIONS / (_SHARE_OF_PEAK * _operations_per_second())
    return math.ceil((_FIXED_SECONDS + seconds) / 60)


@functools.cache
def _operations_per_second() -> float:
    """Of all devices, in a matrix product as a step has them."""
    rows, dtype = 2**11 if jax.default_backend() == "cpu" else 2**17, compute_dtype("auto")
    left, right = jax.device_put((np.ones((rows, 384), dtype), np.ones((384, 1536), dtype)))
    with mixed_precision("auto"):
        product = jax.jit(lambda x, y: dot_general(x, y, (((1,), (0,)), ((), ()))))
        times = timeit.repeat(lambda: product(left, right).block_until_ready(), number=1, repeat=8)
    devices = 1 if jax.default_backend() == "cpu" else jax.device_count()
    return devices * 2 * left.size * right.shape[1] / min(times)
