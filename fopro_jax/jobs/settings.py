"""Refuses a training config that cannot work, before any work is done."""

import functools
import math
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from fopro_jax.config import flatten, load_config, unknown_key
from fopro_jax.data.augment import OPS
from fopro_jax.data.views import FIXED_VIEWS
from fopro_jax.encoders.registry import check_image_size
from fopro_jax.errors import FoproError
from fopro_jax.jobs.plan import RECIPE, Plan
from fopro_jax.jobs.used_keys import refuse_unused, why_unused
from fopro_jax.precision import PRECISIONS
from fopro_jax.webly import meta_baseline
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.optimizers import OPTIMIZERS

_EPISODIC = [f"episodic.{key}" for key in meta_baseline.Settings._fields]
_CHOICES: dict[str, Any] = {
    "method": METHODS,  # And RECIPE.
    "parallel": ("jit", "pmap"),
    "precision": PRECISIONS,
    "optimizer.name": OPTIMIZERS,
    "fopro.relation": ("learned", "cosine"),
    "views.test": FIXED_VIEWS,
    "views.shots": FIXED_VIEWS,
    "views.weak.ops": OPS,
    "views.strong.ops": OPS,
}
# Both ends are allowed. Every other number must be finite and not negative.
_RANGES = {
    "seed": (0, 2**31 - 1),
    "image_size": (1, 4096),
    "batch_size": (2, 65536),
    "shot_share": (0, 1),
    "log_steps": (1, math.inf),
    "min_epoch_steps": (1, math.inf),
    "encoder.trained_share": (0, 1),
    "encoder.group_size": (1, math.inf),
    "views.crop_fraction": (0.1, 1),
    "views.feature_dropout": (0, 0.9),
    "views.weak.min_area": (0.01, 1),
    "views.strong.min_area": (0.01, 1),
    "fopro.embedding_width": (1, math.inf),
    "fopro.queue_length": (1, math.inf),
    "fopro.encoder_momentum": (0, 1),
    "fopro.prototype_momentum": (0, 1),
    "fopro.temperature": (0.03, math.inf),
    "fopro.alpha": (2, math.inf),
    "fopro.beta": (0, 1),
    "fopro.gamma": (0, 1),
    "fopro.web_anchors": (1, math.inf),
    "optimizer.layer_decay": (0, 1),
    "adapt.image_size": (1, 4096),
    "adapt.frozen_prior": (0, 1),
    "adapt.warm_up": (0, 1),
    "adapt.smoothing": (0, 1),
    "adapt.hold_out_until": (0.1, 1),
    "epoch_share": (0.001, 1),
    "baselines.cleannet.references": (1, math.inf),
}
_BASELINE_SHARES = ("warm_up", "threshold", "drop_rate", "percentile")


def plan_run(config: str | ConfigDict) -> Plan:
    """Refuses a config that cannot work, or that sets a key which its run would not read."""
    plan = Plan.of(complete(config))
    refuse_unused(plan.config, functools.partial(why_unused, plan))
    return plan


def complete(config: str | ConfigDict) -> ConfigDict:
    """A checked copy, with defaults for the keys that it lacks."""
    config = load_config(config) if isinstance(config, str) else config
    if "epochs" not in config:
        raise FoproError("This config is not one for training. Try --config default.")
    defaults, given = flatten_dict(load_config().to_dict()), flatten_dict(config.to_dict())
    config = ConfigDict(unflatten_dict(defaults | given)).lock()
    _check_values(config)
    # A method of the user's own may read keys of its own.
    if config.method == RECIPE or METHODS[config.method].__module__.startswith("fopro_jax."):
        known = [*dict(flatten(load_config(config.preset).to_dict())), "shots", *_EPISODIC]
        for key in (key for key, _ in flatten(config.to_dict()) if key not in known):
            raise unknown_key(key, known)
    return config


def _check_values(config: ConfigDict) -> None:
    if config.method == "fopro":
        raise FoproError(
            "method=fopro is now method=recipe, as it is our default recipe and not FoPro. For "
            "FoPro as published, use method=fopro_paper."
        )
    for key, setting in flatten(config.to_dict()):
        for value in setting if isinstance(setting, tuple) else (setting,):
            is_share = key.startswith("baselines.") and key.endswith(_BASELINE_SHARES)
            low, high = _RANGES.get(key, (0, 1 if is_share else math.inf))
            if key in _CHOICES:
                choices = [RECIPE] * (key == "method") + list(_CHOICES[key])
                if value not in choices:
                    raise FoproError(
                        f"Config key {key!r} cannot be {value!r}. "
                        f"Choose from: {', '.join(choices)}."
                    )
            elif isinstance(value, int | float):
                if not (low <= value <= high and math.isfinite(value)):
                    limit = f"from {low} to {high}" if high < math.inf else f"{low} or more"
                    raise FoproError(f"Config key {key!r} must be {limit}, not {value}.")
            elif key.endswith("epochs"):
                raise FoproError(f"Config key {key!r} takes numbers, not {value!r}.")
    if len(config.epochs) != 4 or not sum(config.epochs):
        raise FoproError("Config key 'epochs' takes one number for each stage, like (5, 5, 5, 15).")
    if not config.views.test or not config.views.shots:
        raise FoproError("Config keys 'views.test' and 'views.shots' each need at least one view.")
    check_image_size(config.encoder.name, config.image_size)
    if not config.encoders:
        raise FoproError("Config key 'encoders' needs at least one, such as dinov2_small.")


def shot_count(config: ConfigDict, shots: int | None) -> int | None:
    """K: the caller's, or that of a preset such as `web_bird:4`. None takes every photo."""
    if shots is not None and config.get("shots", shots) != shots:
        raise FoproError(
            f"The config sets {config.shots} shots and --shots sets {shots}. Give K only once."
        )
    return config.get("shots", shots)
