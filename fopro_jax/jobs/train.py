"""A whole training run: from folders to a model, metrics.json, labels.csv and report.html."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fopro_jax.config import load_config
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.sources import Source
from fopro_jax.errors import first_few
from fopro_jax.features.per_file import derive
from fopro_jax.formats.files import read_json, replacing, write_json
from fopro_jax.jobs import run_folder
from fopro_jax.jobs.inputs import Sets, check_outside, open_sets
from fopro_jax.jobs.sampling import chart_sample, draw_sample
from fopro_jax.jobs.screening import Corrected, gather_corrections, hold_out_copies
from fopro_jax.jobs.settings import check_config, shot_count
from fopro_jax.jobs.trainer import create_backbone, set_up
from fopro_jax.model.evaluation import evaluate
from fopro_jax.review import gallery
from fopro_jax.review import verdicts as review
from fopro_jax.review.copies import Copies
from fopro_jax.review.findings import Findings
from fopro_jax.review.report import render_report
from fopro_jax.training import hosts
from fopro_jax.training.devices import Devices, explaining_memory
from fopro_jax.training.loop import fit
from fopro_jax.webly.methods import METHODS

logger = logging.getLogger(__name__)


def train(
    web: Source,
    real: Source | None = None,
    test: Source | None = None,
    *,
    workdir: str | Path,
    shots: int | None = None,
    web_test: Source | None = None,
    config: str | ConfigDict = "default",
    corrections: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains a classifier, and returns what it writes to `workdir`/metrics.json.

    The same call again resumes an unfinished run, and returns a finished run's result.

    Args:
        web: Class folders of scraped images, a list file, a CSV or `tfds:NAME:SPLIT`.
        real: Trusted photos, in the same forms.
        test: Photos to score the finished model on.
        shots: The most trusted photos to take of each class. By default, all.
        web_test: Web images to score it on too, which shows the gap between the two.
        config: A shipped config's name, a .py file, or a config from `load_config`.
        corrections: A CSV of your verdicts on web files, as report.html gives it. They join those
            that `workdir` keeps. If that changes anything, a finished run trains again.
        overwrite: Replace whatever run `workdir` holds. Its corrections stay.
    """
    config = load_config(config) if isinstance(config, str) else config
    check_config(config)
    run = Path(workdir).expanduser()
    check_outside(run, web, real, test, web_test)
    tests, is_writer = {"test": test, "web_test": web_test}, hosts.is_first()
    with contextlib.ExitStack() as claimed:
        with hosts.together():
            sets = open_sets(web, real, tests, shot_count(config, shots), config.shot_seed)
            corrected = gather_corrections(run, corrections, sets)
            METHODS[config.method].check_size(create_backbone(config), corrected.roster)
            if is_writer:
                facts = {"inputs": sets.describe(), "corrections": corrected.digest}
                claimed.enter_context(run_folder.claim(run, config.to_dict() | facts, overwrite))
                corrected.keep_in(run)
        if hosts.from_first((run / "metrics.json").exists):
            logger.info("%s is already trained.", run)
        else:
            with explaining_memory():
                _train(config, sets, corrected, run, is_writer)
        return hosts.from_first(lambda: read_json(run / "metrics.json"))


def _train(
    config: ConfigDict, sets: Sets, corrected: Corrected, run: Path, is_writer: bool
) -> None:
    started, devices, names = time.monotonic(), Devices(config.parallel), sets.web.class_names
    logger.info(
        "%d classes, %d web images, %d trusted photos; %d %s device(s).",
        *(len(names), len(sets.web), len(sets.shots), devices.count, jax.default_backend()),
    )
    roster, copies = corrected.roster, Copies()
    if config.find_copies:
        roster, copies = hold_out_copies(sets, roster)
    setup = set_up(config, sets, roster, devices)
    state, history, resumed_from_step = fit(
        setup.method, setup.trained_variables, setup.feed, run, setup.warm_heads, setup.fingerprint
    )
    judgement = setup.method.judge(state, setup.feed.survey)
    if (judgement.scores[judgement.readable] == 1).all():
        logger.warning("There is too little evidence to doubt any label, so all are kept unjudged.")
    verdicts = review.give_verdicts(sets.web, judgement)
    verdicts = review.amend(verdicts, names, corrected.labels, copies)
    if emptied := review.emptied_classes(verdicts):
        logger.warning("No web image of %s was kept. Look at those folders.", first_few(emptied))
    model = setup.model(state, names)
    sample = draw_sample(setup, state, model, verdicts, sets.shots)
    evaluations = {name: evaluate(model, images) for name, images in sets.tests.items()}
    if not is_writer:
        return

    atlas, layout = chart_sample(sample, len(sets.web), len(names))
    model.with_atlas(atlas, names).save(run)
    metrics = {
        f"{name}_{key}": value
        for name, evaluation in evaluations.items()
        for key, value in evaluation.summary().items()
    } | {
        "method": config.method,
        "classes": len(names),
        "web_images": len(sets.web),
        "shots": len(sets.shots),
        "verdicts": review.count_verdicts(verdicts),
        "doubted_shots": review.doubted_shots(sets.shots, judgement),
        "corrections": len(corrected.labels),
        **({"copies": copies.summary(sets.web, sets.shots)} if config.find_copies else {}),
        "devices": devices.count,
        "steps": int(state.step),
        "resumed_from_step": resumed_from_step,
        "seconds": round(time.monotonic() - started, 1),
        "history": history,
    }
    findings = Findings(
        web=sets.web,
        shots=sets.shots,
        metrics=metrics,
        verdicts=verdicts,
        copies=copies,
        mistakes=evaluations["test"].mistakes() if "test" in evaluations else Counter(),
        layout=layout,
    )
    _write_results(run, findings)


def _write_results(run: Path, findings: Findings) -> None:
    def thumbnails(images: ImageSet) -> Iterator[bytes]:
        return derive(images, gallery.thumbnail, gallery.THUMBNAIL_RECIPE, "thumbnails")

    with replacing(run / "labels.csv") as stream:
        review.write_labels(stream, findings.verdicts)
    with replacing(run / "report.html") as stream:
        stream.write(render_report(findings, thumbnails))
    write_json(run / "metrics.json", findings.metrics)
