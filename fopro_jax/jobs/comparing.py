"""Which test photos one model gets right and another does not."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs.inputs import recorded_source
from fopro_jax.model.classifier import load
from fopro_jax.review.findings import Findings
from fopro_jax.review.predictions import Scored, compare_answers


def compare(before: str | Path, after: str | Path, test: Source | None = None) -> dict[str, Any]:
    """The photos that the second run `fixed` and has `broken`, and whether that is `significant`.

    Photos that either model learnt from do not count, nor those of a class that one lacks.
    Classes are as the second model has them.

    Args:
        test: Labelled photos. By default, those that the runs were scored on.
    """
    runs = [Path(run).expanduser() for run in (before, after)]
    stored = [Findings.load(run) for run in runs]
    photos: list[Sequence[Scored]] = [x.tests if x and test is None else () for x in stored]
    aliases = stored[1].aliases if stored[1] else {}
    if not (all(photos) and compare_answers(photos[0], photos[1])):
        test, (old, new) = _recorded_test(runs) if test is None else test, map(load, runs)
        aliases = new.model.aliases
        # The earlier model is not asked about a class that came later.
        known = dict.fromkeys((*new.class_names, *aliases), "") | old.model.aliases
        old = dataclasses.replace(old, model=dataclasses.replace(old.model, aliases=known))
        photos = [one.evaluation(test).photos() for one in (old, new)]
    if not (change := compare_answers(photos[0], photos[1], lambda x: aliases.get(x, x))):
        raise FoproError("Each test photo has trained one of the models. Give others as --test.")
    return change


def _recorded_test(runs: list[Path]) -> Source:
    for file in (locate(run, "config.json") for run in reversed(runs)):
        if file.exists() and (record := read_json(file).get("inputs", {}).get("test")):
            return recorded_source(record)
    raise FoproError("Neither run has test photos. Give some as --test.")
