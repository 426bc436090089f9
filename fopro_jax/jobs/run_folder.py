"""The folder that a run writes, and the rules that keep two runs from mixing in it."""

import contextlib
import json
import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from fopro_jax.config import flatten
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import FORMAT_VERSION, check_format, read_json, write_json
from fopro_jax.formats.paths import check_utf8
from fopro_jax.training.checkpoints import saved_steps

logger = logging.getLogger(__name__)

# In the order of their removal: metrics.json marks a finished run, config.json a run at all.
_OURS = ("metrics.json", "model", "labels.csv", "report.html", "checkpoints", "logs", "config.json")
# corrections.csv is not among them: it is the user's work, and outlives every rerun.
# These change how a run is carried out, not what it learns.
_FREE_TO_CHANGE = ("parallel", "checkpoint_seconds", "log_steps", "encoder.remat")


@contextlib.contextmanager
def claim(run: Path, record: Mapping[str, Any], overwrite: bool) -> Iterator[None]:
    """Locks the folder for the run that `record` describes: its settings and its `inputs`.

    If only the record's `corrections` have changed, the run in the folder makes way for a new one.
    """
    check_utf8(run).mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise FoproError(
            f"Another run is using {run}. Wait for it, or choose another --workdir."
        ) from error
    with lock:
        record = json.loads(json.dumps({"format_version": FORMAT_VERSION, **record}))
        stored = _stored_record(run)
        is_finished = (run / "metrics.json").exists()
        if stored is not None:
            changes = _changes(stored, record)
            has_work = (run / "model").exists() or saved_steps(run / "checkpoints")
            if changes and has_work and not overwrite:
                raise FoproError(
                    f"{run} holds a different run: {'; '.join(changes[:3])}. "
                    "Choose another --workdir, or pass --overwrite to replace it."
                )
            is_corrected = stored.get("corrections") != record.get("corrections")
            if is_corrected and has_work:
                logger.info("The corrections have changed. Training again.")
            # The same unfinished run goes on even with `overwrite`: it would end the same.
            if changes or is_corrected or (overwrite and is_finished):
                _remove(run / name for name in _OURS[:-1])
        _remove(run.glob(".model.*.partial"))
        if not (run / "metrics.json").exists():
            write_json(run / "config.json", record)
        yield


def _stored_record(run: Path) -> dict[str, Any] | None:
    """config.json, or None if the folder is free. Files that are not a run's are never replaced."""
    found = [name for name in _OURS if (run / name).exists()]
    if not found:
        return None
    stored = read_json(run / "config.json") if "config.json" in found else {}
    if not {"format_version", "encoder"} <= stored.keys():
        raise FoproError(
            f"{run} is not a run folder, and training would replace its {found[0]}. "
            "Choose another --workdir."
        )
    check_format(stored["format_version"], run)
    return stored


def _remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _changes(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    old, new = dict(flatten(stored)), dict(flatten(wanted))
    changes = (
        f"the {key.split('.')[1]} images differ"
        if key.startswith("inputs.")
        else f"{key} was {old.get(key)!r}, not {new.get(key)!r}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key)
        and key not in (*_FREE_TO_CHANGE, "corrections")
        and not key.endswith(".origin")
    )
    return list(dict.fromkeys(changes))
