"""Refuses a training config that cannot work, before any work is done."""

import math
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict

from fopro_jax.config import flatten, load_config, override
from fopro_jax.data.augment import OPS
from fopro_jax.data.views import FIXED_VIEWS
from fopro_jax.encoders.names import NAME_ENCODER
from fopro_jax.encoders.registry import check_image_size, nearest_image_size
from fopro_jax.errors import FoproError
from fopro_jax.precision import PRECISIONS
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.optimizers import OPTIMIZERS

RECIPE = "fopro"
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
    "calibrated.ridge": (0.01, math.inf),
    "epoch_share": (0.001, 1),
    "baselines.cleannet.references": (1, math.inf),
}
_BASELINE_SHARES = ("warm_up", "threshold", "drop_rate", "percentile")


def check_config(config: ConfigDict) -> None:
    if "epochs" not in config:
        raise FoproError("This config is not one for training. Try --config default.")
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
    if config.partner.name not in ("auto", "none"):
        nearest_image_size(config.partner.name, config.image_size)  # Refuses an unknown name.


def complete(config: ConfigDict) -> ConfigDict:
    """A checked copy, with `partner.name` decided, and defaults for keys that it is too old for."""
    if "epochs" in config:
        settings = flatten_dict(load_config().to_dict()) | flatten_dict(config.to_dict())
        config = ConfigDict(unflatten_dict(settings))
    check_config(config)
    partner, encoder = config.partner.name, config.encoder
    if partner == "auto":
        is_default = (encoder.name, encoder.weights, config.warm_start) == (
            "dinov2_small",
            "pretrained",
            "",
        )
        partner = NAME_ENCODER if is_default or config.partner.weights != "pretrained" else "none"
    return override(config, {"partner.name": partner if config.method == RECIPE else "none"})


def text_weights(config: ConfigDict) -> str:
    """Where the weights that read names are, or "" if this config reads none."""
    first = config.encoder if config.partner.name == "none" else config.partner
    reads = config.method == RECIPE and config.partner.reads_names and first.name == NAME_ENCODER
    if not reads or first.weights == "random":
        return ""
    return str(Path(first.weights).resolve()) if Path(first.weights).is_file() else first.weights


def trainer_method(config: ConfigDict) -> str:
    """The default recipe hands its cleaned files to the paper's method."""
    return "fopro_paper" if config.method == RECIPE else config.method


def shot_count(config: ConfigDict, shots: int | None) -> int | None:
    """K: the caller's, or that of a preset such as `web_bird:4`. None takes every photo."""
    if shots is not None and config.get("shots", shots) != shots:
        raise FoproError(
            f"The config sets {config.shots} shots and --shots sets {shots}. Give K only once."
        )
    return config.get("shots", shots)
