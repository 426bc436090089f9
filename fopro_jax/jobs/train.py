"""`train` and `clean`: what a run is asked to do, and whether its folder has that already."""

import contextlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import Source
from fopro_jax.errors import FoproError, explaining_memory, first_few
from fopro_jax.features.frozen import feature_width
from fopro_jax.formats.files import read_json
from fopro_jax.formats.name_maps import rename
from fopro_jax.formats.paths import existing_path
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs import kept_corrections, records, run_folder
from fopro_jax.jobs.correcting import correct, meanings_of, mentioned_classes
from fopro_jax.jobs.inputs import check_outside, open_sets, recorded_source
from fopro_jax.jobs.pipeline import carry_out
from fopro_jax.jobs.plan import Plan, create_backbone
from fopro_jax.jobs.request import Request
from fopro_jax.jobs.settings import plan_run, shot_count
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.precision import products
from fopro_jax.review.class_edits import resolve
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
    unlabelled: str | Path | Sequence[str | Path] | None = None,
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
        web: Class folders of scraped images, a list file, a CSV or `tfds:NAME:SPLIT`. Or a data
            frame or data set with the columns `image` and `label`, or (image, label) pairs.
        real: Trusted photos, in the same forms.
        test: Photos to score the finished model on.
        shots: The most trusted photos to take of each class. By default, all.
        web_test: Web images to score it on too, which shows the gap between the two.
        unlabelled: Folders of real photos with no labels, at any depth. They join those that
            `workdir` has had before.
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
    plan = plan_run(config)
    return _run("train", sources, workdir, shots, names, unwanted, plan, corrections, overwrite)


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
    plan = plan_run(config)
    return _run("clean", sources, workdir, shots, names, unwanted, plan, corrections, overwrite)


def rerun(
    run: StoredRun, corrections: Path | None, unlabelled: Sequence[str], unwanted: Sequence[str]
) -> None:
    """Repeats a run's own command, under its corrections of today and with these additions."""
    record, asked = run.record, run.record["asked"]
    if not all(one.get("location") for one in record["inputs"].values()) or (
        asked["names"] and not record.get("names_file")
    ):
        raise FoproError("The run does not know where its inputs are. Run its command again.")
    sources = {"web": None, "real": None} | {
        name: run.moved.get(name) or recorded_source(one) for name, one in record["inputs"].items()
    }
    if record["job"] == "train":
        known = _field_folders(run.folder, run.moved.get("unlabelled"), False)
        sources["unlabelled"] = [*known, *unlabelled] or None
    elif unlabelled:
        raise FoproError("Field photos need a model. Run `fopro train` with this --workdir.")
    settings = (
        asked.get("shots"),
        record.get("names_file"),
        [*dict.fromkeys([*asked["unwanted"], *unwanted])],
    )
    _run(record["job"], sources, run.folder, *settings, run.plan, corrections, True)


def _run(
    job: str,
    sources: dict[str, Any],
    workdir: str | Path,
    shots: int | None,
    names: str | Path | None,
    unwanted: str | Sequence[str],
    plan: Plan,
    corrections: str | Path | None,
    overwrite: bool,
) -> dict[str, Any]:
    run, shots = Path(workdir).expanduser(), shot_count(plan.config, shots)
    unwanted = [unwanted] if isinstance(unwanted, str) else list(unwanted)
    _check_options(job, plan, sources, names, unwanted)
    folders = _field_folders(run, sources.pop("unlabelled", None), overwrite)
    check_outside(run, *sources.values(), *folders)
    with contextlib.ExitStack() as claimed:
        with hosts.together():
            tests = {name: sources.get(name) for name in ("test", "web_test")}
            given_sets = open_sets(
                *(sources["web"], sources["real"], tests, shots, plan.config.shot_seed),
                unlabelled=folders,
                names=names,
                fewest_classes=1 if job == "clean" else 2,
                later_classes=mentioned_classes(run, corrections),
            )
            _check_size(plan, given_sets.roster())
            classes = given_sets.class_names
            meanings = rename(classes, names, must_match=True, lists=True) if names else None
            sets, edits, given, said = correct(given_sets, run, corrections, bool(plan.text))
            asked = {"shots": shots, "names": meanings, "unwanted": unwanted}
            listed = {} if len(sets.web) else {"classes": classes}  # No digest need have them.
            claim = run_folder.Claim(None)
            if hosts.is_first():
                record = plan.config.to_dict() | {
                    "job": job,
                    "asked": asked | listed,
                    "inputs": given_sets.describe(),
                    "names_file": names and str(Path(names).expanduser().absolute()),
                    "unlabelled_folders": folders,
                    "class_edits": [classes, [*resolve(edits).items()]] if edits else None,
                    "corrections": kept_corrections.digest(said),
                }
                claim = claimed.enter_context(run_folder.claim(run, record, overwrite))
                if given or (claim.folder and (said or edits or kept_corrections.read_edits(run))):
                    kept_corrections.keep(
                        run, sets.catalogue, given, edits if claim.folder else None
                    )
        is_finished, stored = hosts.from_first(lambda: (not claim.folder, claim.stored))
        if is_finished:
            logger.info("%s is already finished.", run)
        else:
            request = Request(
                plan=Plan.of(records.config_of(stored)) if stored else plan,
                classifies=job == "train",
                sets=sets,
                roster=sets.roster().corrected(said),
                meanings=meanings_of(given_sets, meanings or classes, sets),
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
    if job == "clean" and plan.has_student:
        raise FoproError("`clean` makes no model, so it needs no student. Leave out --config.")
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


def _field_folders(run: Path, given: Any, overwrite: bool) -> list[str]:
    """Those that the run has had and that are still there, and then the `given` ones."""
    given = [given] if isinstance(given, str | os.PathLike) else [] if given is None else given
    if not (isinstance(given, list | tuple) and all(isinstance(x, str | Path) for x in given)):
        raise FoproError("Give the unlabelled photos as a folder, or as a list of folders.")
    file, earlier = locate(run, "config.json"), []
    if file.exists() and not overwrite:
        record = read_json(file)
        pool = record.get("inputs", {}).get("unlabelled")
        earlier = record.get("unlabelled_folders", [recorded_source(pool)] if pool else [])
    if lost := [folder for folder in earlier if not Path(folder).is_dir()]:
        logger.warning("Leaving out the field photos of %s, which are gone.", first_few(lost))
    folders = [*(x for x in earlier if x not in lost), *given]
    return list(dict.fromkeys(str(existing_path(folder).resolve()) for folder in folders))
