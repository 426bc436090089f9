"""A finished run under other answers: judged again in memory, or trained again in its folder."""

import dataclasses
import logging
from typing import Any, NamedTuple

import numpy as np

from fopro_jax.copies.holding_out import hold_out
from fopro_jax.copies.search import NO_GROUP
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs import kept_corrections, run_folder
from fopro_jax.jobs.default_recipe import conclude
from fopro_jax.jobs.pipeline import Request, carry_out
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.precision import products
from fopro_jax.recipe.anchoring import Settings
from fopro_jax.recipe.head import Head
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import Verdict, give_verdicts

logger = logging.getLogger(__name__)


class Revision(NamedTuple):
    """The verdicts under `answers`, and what else the method then concludes."""

    answers: dict[int, int]
    files: list[Verdict]
    to_label: list[int]
    metrics: dict[str, Any]
    head: Head | None = None

    @classmethod
    def of(cls, run: StoredRun) -> "Revision":
        return cls(run.answers, run.findings.files, run.findings.to_label, run.findings.metrics)


def is_revisable(run: StoredRun) -> bool:
    """A run that trains an encoder or a head by gradients is too slow to redo at a click."""
    return run.encoded is not None and not run.config.encoder.trained_share


def judge_again(run: StoredRun, answers: dict[int, int]) -> Revision:
    """The verdicts that `train_again` would store. It reads no image, and changes no run."""
    if run.encoded is None or not is_revisable(run):
        raise FoproError(
            "This run trains its network. Run its command again to obey the corrections."
        )
    names, before, given = run.findings.class_names, run.findings.files, run.sets.roster()
    kept_corrections.check_leaves_images(given, answers, names)
    leaders, test_paths = _stored_copies(run.findings)
    roster, copies = hold_out(
        leaders, kept_corrections.obey(given, answers), run.encoded.readable, test_paths, names
    )
    conclusion, fitted = conclude(
        *(run.encoded, run.catalogue, roster, answers, copies.groups),
        Settings(*(run.config.calibrated[key] for key in Settings._fields)),
        classifies=run.record["job"] == "train",
    )
    files = give_verdicts(
        run.catalogue, conclusion.judgement, answers, copies, lambda row: before[row].reason
    )
    head = fitted.head if fitted else None
    return Revision(answers, files, conclusion.to_label, conclusion.metrics, head)


def train_again(run: StoredRun, answers: dict[int, int]) -> None:
    """Replaces the run as its own command would, on the files that it judged."""
    sets, asked = dataclasses.replace(run.sets, tests=run.open_tests()), run.record["asked"]
    pairs = zip(run.findings.files, sets.catalogue.contents, strict=True)
    if changed := [one.path for one, content in pairs if one.content != content]:
        raise FoproError(
            f"Pictures have changed or moved since the run, such as {first_few(changed, 1)}. Run "
            "its command again, which obeys your corrections."
        )
    obeying = {"corrections": kept_corrections.digest(answers)}
    if read_json(locate(run.folder, "config.json")) | obeying != run.record | obeying:
        raise FoproError(f"Another command has changed {run.folder}. Apply your corrections again.")
    request = Request(
        classifies=run.record["job"] == "train",
        config=run.config,
        sets=sets,
        answers=answers,
        meanings=asked["names"] or sets.class_names,
        unwanted=asked["unwanted"],
    )
    with run_folder.claim(run.folder, run.record | obeying, overwrite=False) as claim:
        if claim.folder:
            with products(run.config.precision):
                carry_out(request, claim.folder, run.folder)


def _stored_copies(findings: Findings) -> tuple[np.ndarray, list[str]]:
    """Each file's group and then that of each copied test image, and those images' paths."""
    leaks = {one.duplicate_group: one.leak for one in findings.files if one.leak}
    groups = [one.duplicate_group or NO_GROUP for one in findings.files]
    return np.array([*groups, *leaks]), list(leaks.values())
