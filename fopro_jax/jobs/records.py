"""config.json says what a run is. This tells whether a command asks for the same run again."""

import json
from collections.abc import Mapping
from typing import Any

from fopro_jax.config import flatten, load_config

Record = Mapping[str, Any]

# These change how a run is carried out, not what it learns.
_FREE = ("format_version", "parallel", "checkpoint_seconds", "log_steps", "encoder.remat")
# All that counts when the default recipe trains no encoder, and what counts only for it.
_FROZEN_RECIPE = (
    *("job", "method", "seed", "warm_start", "image_size", "precision", "find_copies", "partner."),
    *("encoder.name", "encoder.weights", "encoder.trained_share", "calibrated.", "views.test"),
    *("views.shots", "views.quick", "views.crop_fraction", "views.fast_resize"),
    *("inputs.", "asked.", "corrections"),
)
_RECIPE_ALONE = ("calibrated.", "partner.", "views.quick")
# Shipped values that have changed, as (the last format that had it, key, then, now).
_CHANGED = (
    (1, "partner.name", "none", "siglip2_base"),
    (1, "calibrated.ridge", 2.0, 3.0),
    (1, "calibrated.shot_weight", 0.4, 2.0),
    (1, "epoch_share", 1.0, 0.25),
    (
        1,
        "views.strong.ops",
        ["random_ops_no_colour", "rotate"],
        ["rotate_crop", "random_ops_no_colour"],
    ),
    (2, "views.fast_resize", False, True),
)
# What a run had that stored no such key, where that is not the default config's value.
_NOT_STORED: dict[str, Any] = {
    "job": "train",
    "asked.names": None,
    "asked.unwanted": [],
    "partner.name": "none",
    "views.fast_resize": False,
}


def as_json(record: Record) -> dict[str, Any]:
    """With lists for tuples, as it would be read back."""
    return dict(json.loads(json.dumps(record)))


def earlier_settings(stored: Record, wanted: Record) -> dict[str, Any]:
    """What the same command meant when the run began, where it now means something else."""
    old, new = dict(flatten(stored)), dict(flatten(wanted))
    return {
        key: then
        for last, key, then, now in _CHANGED
        if stored["format_version"] <= last and (old.get(key, then), new.get(key)) == (then, now)
    }


def differences(stored: Record, wanted: Record) -> dict[str, str]:
    """By key, how the two differ in what matters, in words.

    A key that the stored run lacks had its default, and one that is gone no longer counts.
    """
    new = dict(flatten(wanted)) | earlier_settings(stored, wanted)
    old = dict(flatten(as_json(load_config().to_dict()))) | _NOT_STORED
    old |= {"asked.shots": new.get("asked.shots")} | dict(flatten(stored))
    inputs = {key for key in (*old, *new) if key.startswith("inputs.") and key.endswith(".digest")}
    found = {
        key: f"the {key.split('.')[1]} images differ"
        for key in sorted(inputs)
        if old.get(key) != new.get(key)
    }
    for key, value in new.items():
        if not key.startswith("inputs.") and _counts(key, new) and old.get(key) != value:
            found[key] = _describe(key, old.get(key), value)
    # K matters only by the photos that it takes.
    return {
        key: text
        for key, text in found.items()
        if key != "asked.shots" or "inputs.real.digest" in found
    }


def conflicts(stored: Record, wanted: Record, changed: Mapping[str, str]) -> list[str]:
    """The changes that make it another run. With none, it is an update and may replace the old.

    New corrections are no conflict. With frozen encoders, neither are changes in the same folders,
    something new said about the classes, or training a run that was only cleaned.
    """
    is_cheap = stored["format_version"] > 1 and _is_frozen_recipe(dict(flatten(wanted)))

    def is_more(key: str) -> bool:
        if key.startswith("inputs."):
            old, new = (record["inputs"].get(key.split(".")[1]) for record in (stored, wanted))
            return bool(
                new and (not old or (new["location"] and new["location"] == old["location"]))
            )
        if key in ("asked.names", "asked.unwanted"):
            return bool(wanted["asked"][key.split(".")[1]])
        return key == "job" and wanted["job"] == "train"

    return [
        text
        for key, text in changed.items()
        if key != "corrections" and not (is_cheap and is_more(key))
    ]


def _is_frozen_recipe(settings: Mapping[str, Any]) -> bool:
    return settings["method"] == "fopro" and not settings["encoder.trained_share"]


def _counts(key: str, settings: Mapping[str, Any]) -> bool:
    if _is_frozen_recipe(settings):
        return key.startswith(_FROZEN_RECIPE)
    return key not in _FREE and (settings["method"] == "fopro" or not key.startswith(_RECIPE_ALONE))


def _describe(key: str, old: Any, new: Any) -> str:
    return {
        "corrections": "the corrections differ",
        "job": f"it comes from `fopro {old}`",
        "asked.names": "its --names differ",
        "asked.unwanted": f"--not was {old or 'not given'}",
        "asked.shots": f"--shots was {'not given' if old is None else old}",
    }.get(key, f"{key} was {old!r}, not {new!r}")
