"""`train` and `clean`: what a run is asked to do, and whether its folder has that already."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError, explaining_memory
from fopro_jax.features.frozen import feature_width
from fopro_jax.formats.files import read_json
from fopro_jax.formats.name_maps import rename
from fopro_jax.jobs import kept_corrections, records, run_folder
from fopro_jax.jobs.inputs import Sets, check_outside, open_sets
from fopro_jax.jobs.pipeline import Request, carry_out
from fopro_jax.jobs.plan import Plan, create_backbone
from fopro_jax.jobs.settings import plan_run, shot_count
from fopro_jax.precision import products
from fopro_jax.review.corrections import Corrections, answers
from fopro_jax.training import hosts
from fopro_jax.webly.methods import METHODS

logger = logging.getLogger(__name__)

_MAX_WIDTH, _MAX_CLASSES, _MAX_IMAGES = 8192, 5000, 5_000_000


def train(
    web: Source | None = None,
    real: Source | None = None,
    test: Source | None = None,
    *,
    workdir: str | Path,
    shots: int | None = None,
    web_test: Source | None = None,
    unlabelled: str | Path | None = None,
    names: str | Path | None = None,
    unwanted: str | Sequence[str] = (),
    config: str | ConfigDict = "default",
    corrections: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains a classifier, and returns what it writes to `workdir`/metrics.json.

    The same call again resumes an unfinished run, returns a finished run's result, and updates a
    run whose folders have changed. Any one of `web`, `real` and `names` is enough.

    Args:
        web: Class folders of scraped images, a list file, a CSV or `tfds:NAME:SPLIT`.
        real: Trusted photos, in the same forms.
        test: Photos to score the finished model on.
        shots: The most trusted photos to take of each class. By default, all.
        web_test: Web images to score it on too, which shows the gap between the two.
        unlabelled: A folder of real photos with no labels, at any depth.
        names: A file that lists classes, or says what their names mean.
        unwanted: What does not belong in any folder, in words, such as "a cooked dish".
        config: A shipped config's name, a .py file, or a config from `load_config`.
        corrections: A CSV of your verdicts. They join those that `workdir` keeps. If that changes
            anything, a finished run trains again.
        overwrite: Replace whatever run `workdir` holds, once this one is whole. Its corrections
            stay.
    """
    sources = {
        "web": web,
        "real": real,
        "test": test,
        "web_test": web_test,
        "unlabelled": unlabelled,
    }
    return _run("train", sources, workdir, shots, names, unwanted, config, corrections, overwrite)


def clean(
    web: Source,
    real: Source | None = None,
    *,
    workdir: str | Path,
    shots: int | None = None,
    names: str | Path | None = None,
    unwanted: str | Sequence[str] = (),
    config: str | ConfigDict = "default",
    corrections: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """As `train`, but it only judges the files. `web` may also be the folder of one class."""
    sources = {"web": web, "real": real}
    return _run("clean", sources, workdir, shots, names, unwanted, config, corrections, overwrite)


def _run(
    job: str,
    sources: dict[str, Any],
    workdir: str | Path,
    shots: int | None,
    names: str | Path | None,
    unwanted: str | Sequence[str],
    config: str | ConfigDict,
    corrections: str | Path | None,
    overwrite: bool,
) -> dict[str, Any]:
    plan = plan_run(config)
    run, shots = Path(workdir).expanduser(), shot_count(plan.config, shots)
    unwanted = [unwanted] if isinstance(unwanted, str) else list(unwanted)
    _check_options(job, plan, sources, names, unwanted)
    check_outside(run, *sources.values())
    with contextlib.ExitStack() as claimed:
        with hosts.together():
            tests = {name: sources.get(name) for name in ("test", "web_test")}
            sets = open_sets(
                *(sources["web"], sources["real"], tests, shots, plan.config.shot_seed),
                unlabelled=sources.get("unlabelled"),
                names=names,
                fewest_classes=1 if job == "clean" else 2,
            )
            _check_size(plan, sets.roster())
            classes = sets.class_names
            meanings = rename(classes, names, must_match=True, lists=True) if names else None
            given, said = _gather_corrections(run, corrections, sets)
            roster = kept_corrections.corrected(sets, said) if said else sets.roster()
            asked = {"shots": shots, "names": meanings, "unwanted": unwanted}
            listed = {} if len(sets.web) else {"classes": classes}  # No digest need have them.
            claim = run_folder.Claim(None)
            if hosts.is_first():
                record = plan.config.to_dict() | {
                    "job": job,
                    "asked": asked | listed,
                    "inputs": sets.describe(),
                    "corrections": kept_corrections.digest(said),
                }
                claim = claimed.enter_context(run_folder.claim(run, record, overwrite))
                if given or (said and claim.folder):
                    kept_corrections.keep(run, sets.catalogue, given, rewrite=bool(claim.folder))
        is_finished, stored = hosts.from_first(lambda: (not claim.folder, claim.stored))
        if is_finished:
            logger.info("%s is already finished.", run)
        else:
            request = Request(
                plan=Plan.of(records.config_of(stored)) if stored else plan,
                classifies=job == "train",
                sets=sets,
                roster=roster,
                meanings=meanings or classes,
                unwanted=unwanted,
            )
            advice = "Close other programs, or use --config light, which has fewer features."
            with explaining_memory(advice), products(request.plan.config.precision):
                carry_out(request, claim.folder or run, run)
        return hosts.from_first(lambda: read_json((claim.folder or run) / "metrics.json"))


def _check_options(job: str, plan: Plan, sources: Any, names: Any, unwanted: list[str]) -> None:
    if sources["web"] is None and sources["real"] is None and not names:
        raise FoproError("There is nothing to learn from. Give --web, --real or --names.")
    if sources["web"] is None and plan.method:
        raise FoproError(
            "This config trains a network, which needs web files. Give --web, or leave out "
            "--config and its keys."
        )
    if (job == "clean" or sources.get("unlabelled") is not None) and plan.is_paper:
        raise FoproError(
            f"{'`clean`' if job == 'clean' else '--unlabelled'} needs method=recipe, and this "
            f"config's is {plan.method}. Leave out --config, or use light or finetune."
        )
    if (names or unwanted) and not plan.text:
        raise FoproError(
            f"{'--names' if names else '--not'} needs an encoder that reads words, and this config "
            "has none. Use the default config, or pass --config.encoders=siglip2_base,encoder."
        )
    if not all(text.strip() for text in unwanted):
        raise FoproError('--not takes a description, such as --not "a cooked dish".')


def _check_size(plan: Plan, roster: Roster) -> None:
    """Before any image is read."""
    config, names = plan.config, [name for name, _ in plan.frozen]
    if plan.is_paper:
        METHODS[plan.method].check_size(create_backbone(config), roster)
    elif plan.method:
        names.append(config.encoder.name)
        if roster.classes < 2:
            raise FoproError("Fine-tuning needs two classes or more. Leave out --config.")
    width = sum(feature_width(name, config.image_size) for name in names)
    is_too_large = width > _MAX_WIDTH or roster.classes > _MAX_CLASSES or len(roster) > _MAX_IMAGES
    if is_too_large and not plan.is_paper:
        raise FoproError(
            f"The default recipe takes up to {_MAX_WIDTH:,} features, {_MAX_CLASSES:,} classes "
            f"and {_MAX_IMAGES:,} images; this run has {width:,} features, {roster.classes:,} "
            f"classes and {len(roster):,} images. Use fewer encoders, or "
            "--config.method=fopro_paper."
        )


def _gather_corrections(
    run: Path, file: str | Path | None, sets: Sets
) -> tuple[Corrections, dict[int, int]]:
    """Those that `file` gives, and the answers by row that they make with those that are kept."""
    if file is None and not (run / kept_corrections.FILE).exists():
        return {}, {}
    catalogue = sets.catalogue
    given = (
        {} if file is None else kept_corrections.read_given(file, run, catalogue, sets.web.origin)
    )
    corrections = kept_corrections.merged(
        kept_corrections.read_kept(run, catalogue), given, catalogue
    )
    kept_corrections.warn_of_unused(corrections, catalogue)
    return given, answers(corrections, catalogue)
