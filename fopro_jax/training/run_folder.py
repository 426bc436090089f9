"""The folder that a run writes, and the rules that keep two runs from mixing in it."""

import contextlib
import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

import filelock

from fopro_jax.config import flatten
from fopro_jax.errors import FoproError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# In the order of their removal: metrics.json marks a finished run, config.json a run at all.
_OURS = ("metrics.json", "model", "labels.csv", "report.html", "checkpoints", "logs", "config.json")
# corrections.csv is not among them: it is the user's work, and outlives every rerun.
# These change how a run is carried out, not what it learns.
_FREE_TO_CHANGE = ("parallel", "checkpoint_seconds", "log_steps", "encoder.remat")


def check_format(version: Any, run: Path) -> None:
    if version != FORMAT_VERSION:
        raise FoproError(
            f"{run} has format version {version}, and this fopro_jax reads {FORMAT_VERSION}. "
            "Upgrade fopro_jax."
        )


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Opens a text file that takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as stream:
        yield stream
    partial.replace(path)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise FoproError(f"{path} is damaged. Use another --workdir, or --overwrite.") from error


@contextlib.contextmanager
def claim(run: Path, record: Mapping[str, Any], overwrite: bool) -> Iterator[None]:
    """Locks the folder for the run that `record` describes: its settings and its `inputs`.

    If only the record's `corrections` have changed, the run in the folder makes way for a new one.
    """
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(run / ".lock").acquire(timeout=0)
    except filelock.Timeout as error:
        raise FoproError(
            f"Another run is using {run}. Wait for it, or choose another --workdir."
        ) from error
    with lock:
        record = json.loads(json.dumps({"format_version": FORMAT_VERSION, **record}))
        if not (run / "config.json").exists():
            if found := [name for name in _OURS if (run / name).exists()]:
                raise FoproError(
                    f"{run} is not a run folder, and training would replace its {found[0]}. "
                    "Choose another --workdir."
                )
        elif overwrite or not any((run / name).exists() for name in ("model", "checkpoints")):
            _clear(run)
        else:
            stored = read_json(run / "config.json")
            _check_same(run, stored, record)
            if stored.get("corrections") != record.get("corrections"):
                logger.info("The corrections have changed. Training again.")
                _clear(run)
        if not (run / "metrics.json").exists():
            write_json(run / "config.json", record)
        yield


def _clear(run: Path) -> None:
    for path in (run / name for name in _OURS[:-1]):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _check_same(run: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    check_format(stored.get("format_version"), run)
    old, new = dict(flatten(stored)), dict(flatten(wanted))
    changes = [
        f"the {key.split('.')[1]} images differ"
        if key.startswith("inputs.")
        else f"{key} was {old.get(key)!r}, not {new.get(key)!r}"
        for key in dict.fromkeys([*old, *new])
        if old.get(key) != new.get(key)
        and key not in (*_FREE_TO_CHANGE, "corrections")
        and not key.endswith(".origin")
    ]
    if changes:
        raise FoproError(
            f"{run} holds a different run: {'; '.join(list(dict.fromkeys(changes))[:3])}. "
            "Choose another --workdir, or pass --overwrite to replace it."
        )
