"""The folder that a run writes, and the rules that keep two runs from mixing in it.

No work in it is removed before the run that replaces it is whole.
"""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fopro_jax.errors import FoproError
from fopro_jax.formats.files import FORMAT_VERSION, check_format, read_json, write_json
from fopro_jax.formats.locks import lock
from fopro_jax.formats.paths import check_utf8
from fopro_jax.formats.replacing_runs import NEXT, finish_publishing, publish, remove
from fopro_jax.jobs import records
from fopro_jax.jobs.plan import RECIPE
from fopro_jax.training.checkpoints import saved_steps

logger = logging.getLogger(__name__)

# metrics.json marks a finished run, and config.json a run at all. corrections.csv is not among
# them: it is the user's work.
OURS = (
    *("config.json", "model", "seen.npz", "labels.csv", "changes.csv", "to_label.csv"),
    *("findings.npz", "features.npz", "student.npz", "test_predictions.csv", "report.html"),
    *("checkpoints", "logs", "metrics.json"),
)


class Claim(NamedTuple):
    """`folder` is where to write, or None if the run is finished.

    A run that an earlier release began goes on under its `stored` record.
    """

    folder: Path | None
    stored: records.Record | None = None


@contextlib.contextmanager
def claim(run: Path, record: records.Record, overwrite: bool) -> Iterator[Claim]:
    """Locks the folder for the run that `record` describes: its settings and its `inputs`.

    If other work is there, this run is built beside it, and takes its place when the block ends.
    """
    with _locked(run):
        record = records.as_json({"format_version": FORMAT_VERSION, **record})
        stored, is_finished = _stored_record(run), (run / "metrics.json").exists()
        if stored is None or not (is_finished or _has_work(run, stored)):
            yield _start(run, record)
            return
        changed = records.differences(stored, record)
        is_old = stored["format_version"] < FORMAT_VERSION
        has_same_data = not any(key.startswith(("inputs.", "corrections")) for key in changed)
        if is_old and has_same_data and not (is_finished or overwrite):
            # The command's config may since have come to mean something else.
            logger.info("An earlier release began %s. It goes on with the settings of then.", run)
            yield Claim(run, stored)
        elif not changed and not (overwrite and is_finished):
            # The same unfinished run goes on even with `overwrite`: it would end the same.
            if is_finished and is_old:
                logger.info("An earlier release made %s. --overwrite trains it anew.", run)
            yield Claim(None if is_finished else run)
        else:
            staged = _stored_record(run / NEXT)
            is_begun = staged is not None and not records.differences(staged, record)
            conflicts = records.conflicts(stored, record, changed)
            if conflicts and not (overwrite or is_begun):
                raise FoproError(
                    f"{run} holds a different run: {'; '.join(conflicts[:3])}. "
                    "Choose another --workdir, or pass --overwrite to replace it."
                )
            if not overwrite:
                logger.info("Updating %s: %s.", run, "; ".join([*changed.values()][:3]))
            yield Claim(run / NEXT) if is_begun else _start(run / NEXT, record)
            publish(run, OURS)


@contextlib.contextmanager
def revise(run: Path, record: records.Record) -> Iterator[Path]:
    """Where to write what replaces the run's results. What its trainer wrote stays."""
    with _locked(run):
        _start(run / NEXT, {**record, "format_version": FORMAT_VERSION})
        yield run / NEXT
        publish(run, [name for name in OURS if name not in ("checkpoints", "logs")])


@contextlib.contextmanager
def _locked(run: Path) -> Iterator[None]:
    check_utf8(run).mkdir(parents=True, exist_ok=True)
    try:
        held = lock(run / ".lock", wait=False)
    except TimeoutError as error:
        raise FoproError(
            f"Another run is using {run}. Wait for it, or choose another --workdir."
        ) from error
    with held:
        finish_publishing(run)
        remove([*run.glob(".model.*.partial"), *run.glob(f"{NEXT}/.model.*.partial")])
        yield


def _start(folder: Path, record: records.Record) -> Claim:
    folder.mkdir(exist_ok=True)
    remove(folder / name for name in reversed(OURS[1:]))
    write_json(folder / "config.json", record)
    return Claim(folder)


def _has_work(run: Path, stored: records.Record) -> bool:
    """The recipes of earlier formats wrote checkpoints that nothing can go on from."""
    if stored["format_version"] < 4 and stored["method"] == RECIPE:
        return False
    return (run / "model").exists() or bool(saved_steps(run / "checkpoints"))


def _stored_record(run: Path) -> dict[str, Any] | None:
    """config.json, or None if the folder is free. Files that are not a run's are never replaced."""
    found = [name for name in OURS if (run / name).exists()]
    if not found:
        return None
    stored = read_json(run / "config.json") if "config.json" in found else {}
    if not {"format_version", "encoder"} <= stored.keys():
        raise FoproError(
            f"{run} is not a run folder, and training would replace its {found[0]}. "
            "Choose another --workdir."
        )
    check_format(stored["format_version"], run)
    return records.upgraded(stored)
