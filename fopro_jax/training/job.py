"""A whole training run: from folders to a model, metrics.json and labels.csv."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fopro_jax.config import load_config
from fopro_jax.review import verdicts as review
from fopro_jax.training import run_folder
from fopro_jax.training.devices import Devices, any_host
from fopro_jax.training.evaluation import evaluate
from fopro_jax.training.loop import fit
from fopro_jax.training.sets import Sets, Source, check_outside, open_sets
from fopro_jax.training.settings import check_config
from fopro_jax.training.setup import set_up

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
        overwrite: Replace whatever run `workdir` holds.
    """
    config = load_config(config) if isinstance(config, str) else config
    check_config(config)
    run = Path(workdir).expanduser()
    check_outside(run, web, real, test, web_test)
    sets = open_sets(web, real, {"test": test, "web_test": web_test}, shots, config.shot_seed)
    record = config.to_dict() | {"inputs": sets.describe()}
    is_writer = jax.process_index() == 0
    with run_folder.claim(run, record, overwrite) if is_writer else contextlib.nullcontext():
        if any_host([is_writer and (run / "metrics.json").exists()])[0]:
            logger.info("%s is already trained.", run)
            return run_folder.read_json(run / "metrics.json")
        return _train(config, sets, run, is_writer)


def _train(config: ConfigDict, sets: Sets, run: Path, is_writer: bool) -> dict[str, Any]:
    started, devices, names = time.monotonic(), Devices(config.parallel), sets.web.class_names
    logger.info(
        "%d classes, %d web images, %d trusted photos; %d %s device(s).",
        *(len(names), len(sets.web), len(sets.shots), devices.count, jax.default_backend()),
    )
    setup = set_up(config, sets, sets.roster(), devices)
    state, history, resumed_from_step = fit(setup.method, setup.trained_variables, setup.feed, run)
    judgement = setup.method.judge(state, setup.feed.survey)
    model = setup.model(state, names)
    model.save(run)

    metrics: dict[str, Any] = {}
    for name, images in sets.tests.items():
        summary = evaluate(model, images).summary()
        metrics |= {f"{name}_{key}": value for key, value in summary.items()}
    verdicts = review.give_verdicts(sets.web, judgement)
    metrics |= {
        "method": config.method,
        "classes": len(names),
        "web_images": len(sets.web),
        "shots": len(sets.shots),
        "verdicts": review.count_verdicts(verdicts),
        "doubted_shots": review.doubted_shots(sets.shots, judgement),
        "devices": devices.count,
        "steps": int(state.step),
        "resumed_from_step": resumed_from_step,
        "seconds": round(time.monotonic() - started, 1),
        "history": history,
    }
    if is_writer:
        with run_folder.replacing(run / "labels.csv") as stream:
            review.write_labels(stream, verdicts)
        run_folder.write_json(run / "metrics.json", metrics)
    return metrics
