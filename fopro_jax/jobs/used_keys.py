"""Which keys of a config a run reads. The others may not be set, and do not tell runs apart."""

from collections.abc import Callable

from ml_collections import ConfigDict

from fopro_jax.config import flatten, load_config, override
from fopro_jax.errors import FoproError
from fopro_jax.jobs.plan import ADAPTATION, MAIN, Plan
from fopro_jax.webly.methods import METHODS

_MAIN_ENCODER = ("encoder.name", "encoder.weights", "warm_start")
_MAIN_VIEWS = ("views.test", "views.shots", "views.crop_fraction")
_RECIPE = ("encoders", "views.quick", "recipe.read_names")
_TRAINER = (
    *("batch_size", "shot_share", "epochs", "min_epoch_steps", "epoch_share", "parallel"),
    *("checkpoint_seconds", "log_steps", "encoder.remat", "encoder.group_size", "optimizer."),
    *("fopro.", "baselines.", "episodic.", "views.feature_dropout"),
)
_AUGMENTATION = ("views.flip", "views.weak.", "views.strong.")
_PAPERS = (
    *("fopro.", "baselines.", "episodic.", "encoder.group_size", "views.feature_dropout"),
    *("views.flip", "views.strong."),
)
_CONTRAST = ("fopro.margin", "fopro.queue_length", "views.strong.min_area")
_ADAPTATION = (
    *("fopro.encoder_momentum", "fopro.prototype_momentum", "fopro.temperature", "fopro.beta"),
    "fopro.relation",
)


def why_unused(plan: Plan, key: str) -> str:
    """Empty if the run reads the key, as it is taken to unless this knows better."""
    config, method = plan.config, plan.method
    if plan.is_paper and key.startswith(_RECIPE):
        return f"it is for method=recipe, and the method is {method}"
    if key.startswith("adapt.") and method != ADAPTATION:
        return "it is for --config finetune"
    if key.startswith("student.") and not plan.has_student:
        return "it is for --config mobile"
    if not method:
        if key.startswith((*_TRAINER, *_AUGMENTATION)):
            return "this run trains no network; for that, use --config finetune"
        if key == "seed" and all(weights != "random" for _, weights in plan.frozen):
            return "nothing in this run is random"
        if key in (*_MAIN_ENCODER, *_MAIN_VIEWS) and MAIN not in config.encoders:
            return f"it is about the entry `{MAIN}`, which 'encoders' lacks"
        return ""
    if method == ADAPTATION:
        if key in _CONTRAST:
            return "" if config.adapt.contrast else "it needs adapt.contrast above 0"
        is_unread = key.startswith(_PAPERS) and key not in _ADAPTATION
        return "it is for the papers' methods, and not for fine-tuning" if is_unread else ""
    if key.startswith(_AUGMENTATION) and config.encoder.trained_share < 1:
        return "images are augmented only if encoder.trained_share is 1"
    if key == "views.feature_dropout" and config.encoder.trained_share == 1:
        return "it needs frozen blocks, and encoder.trained_share is 1"
    owners = {kind.__name__.lower() for kind in METHODS[method].__mro__}
    match key.replace("_", "").split("."):
        case ["fopro", _] if not owners & {"fopro", "mopro"}:
            return f"the method {method} does not read it"
        case ["baselines", "shotquota"] if "vanilla" not in owners:
            return f"the method {method} does not read it"
        case ["baselines", owner, _] if owner not in owners:
            return f"the method {method} does not read it"
        case ["episodic", _] if "metabaseline" not in owners:
            return f"the method {method} does not read it"
    return ""


def changed_keys(config: ConfigDict) -> list[str]:
    """Those that differ from the shipped config that this one started from."""
    shipped = dict(flatten(load_config(config.preset).to_dict()))
    return [key for key, value in flatten(config.to_dict()) if shipped.get(key, value) != value]


def refuse_unused(config: ConfigDict, why: Callable[[str], str]) -> None:
    for key in changed_keys(config):
        if reason := why(key):
            raise FoproError(f"Config key {key!r} would do nothing: {reason}. Leave it out.")


def without_unused(config: ConfigDict) -> ConfigDict:
    """For one of several runs that share a config."""
    plan, shipped = Plan.of(config), dict(flatten(load_config(config.preset).to_dict()))
    unused = [key for key in changed_keys(config) if why_unused(plan, key)]
    return override(config, {key: shipped[key] for key in unused})
