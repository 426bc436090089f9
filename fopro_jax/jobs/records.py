"""config.json says what a run is. This tells whether a command asks for the same run again."""

import json
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from fopro_jax.config import flatten, load_config, override
from fopro_jax.jobs.plan import MAIN, RECIPE, Plan
from fopro_jax.jobs.used_keys import why_unused

Record = Mapping[str, Any]

# These change how a run is carried out, or where its settings came from, and not what it learns.
_FREE = (
    *("format_version", "preset", "parallel", "checkpoint_seconds", "log_steps", "encoder.remat"),
    *("names_file", "unlabelled_folders"),
)
_CORRECTIONS = "corrections", "class_edits", "inputs.unlabelled.digest"


def as_json(record: Record) -> dict[str, Any]:
    """With lists for tuples, as it would be read back."""
    return dict(json.loads(json.dumps(record)))


def upgraded(stored: Record) -> dict[str, Any]:
    """A record of any format, under today's keys. Its `format_version` stays."""
    record = dict(stored)
    if record["format_version"] < 4:
        partner = record.pop("partner", {"name": "none", "reads_names": True})
        second = [] if partner["name"] == "none" else [f"{partner['name']}={partner['weights']}"]
        record["encoders"] = [*(entry.removesuffix("=pretrained") for entry in second), MAIN]
        record["recipe"] = {"read_names": partner["reads_names"]}
        record["method"] = RECIPE if record["method"] == "fopro" else record["method"]
    return {"job": "train", "asked": {"names": None, "unwanted": []}} | record


def config_of(record: Record) -> ConfigDict:
    """A key that an upgraded record lacks had its default, and one that is gone does not count."""
    config, stored = load_config(), dict(flatten(record))
    if "episodic" in record:
        config.unlock().episodic = ConfigDict(record["episodic"])
    keys = (key for key, _ in flatten(config.to_dict()) if key in stored)
    return override(config, {key: stored[key] for key in keys})


def differences(stored: Record, wanted: Record) -> dict[str, str]:
    """By key, how the two differ in what matters, in words."""
    plan, new = Plan.of(config_of(wanted)), dict(flatten(wanted))
    old = dict(flatten(as_json(config_of(stored).to_dict()) | {"asked.shots": None}))
    old |= dict(flatten(stored))
    found = {
        key: f"the {key.split('.')[1]} images differ"
        for key in sorted({*old, *new})
        if key.startswith("inputs.") and key.endswith(".digest") and old.get(key) != new.get(key)
    }
    # K matters only by the photos that it takes.
    free = (*_FREE, "inputs.", *([] if "inputs.real.digest" in found else ["asked.shots", "shots"]))
    return found | {
        key: _describe(key, old.get(key), value)
        for key, value in new.items()
        if old.get(key) != value and not key.startswith(free) and not why_unused(plan, key)
    }


def conflicts(stored: Record, wanted: Record, changed: Mapping[str, str]) -> list[str]:
    """The changes that make it another run. With none, it is an update and may replace the old.

    New corrections and field photos are no conflict. With frozen encoders, neither are changes in
    the same folders, something new said about the classes, training a run that was only cleaned,
    or fine-tuning.
    """
    before, after = (Plan.of(config_of(record)) for record in (stored, wanted))
    is_cheap = stored["format_version"] > 1 and not (
        before.method or after.is_paper or after.has_student
    )

    def is_more(key: str) -> bool:
        if key.startswith("inputs."):
            old, new = (record["inputs"].get(key.split(".")[1]) for record in (stored, wanted))
            return bool(
                new and (not old or (new["location"] and new["location"] == old["location"]))
            )
        if key in ("asked.names", "asked.unwanted"):
            return bool(wanted["asked"][key.split(".")[1]])
        if after.method and (key == "encoder.trained_share" or why_unused(before, key)):
            return True
        return key == "asked.classes" or (key == "job" and wanted["job"] == "train")

    return [
        text
        for key, text in changed.items()
        if key not in _CORRECTIONS and not (is_cheap and is_more(key))
    ]


def _describe(key: str, old: Any, new: Any) -> str:
    return {
        "corrections": "the corrections differ",
        "class_edits": "its classes differ",
        "job": f"it comes from `fopro {old}`",
        "asked.names": "its --names differ",
        "asked.unwanted": f"--not was {old or 'not given'}",
        "asked.shots": f"--shots was {'not given' if old is None else old}",
    }.get(key, f"{key} was {old!r}, not {new!r}")
