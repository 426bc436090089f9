"""The steps of every run: judge, perhaps adapt an encoder, encode, fit the head, and write."""

import dataclasses
import hashlib
import logging
import time
from pathlib import Path
from typing import Any

import jax

from fopro_jax.accelerators import warn_of_unused_gpu
from fopro_jax.copies.sketches import SKETCHES
from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import counted
from fopro_jax.formats.files import write_json
from fopro_jax.jobs.adapting import adapt, check_photos_match, distil, open_teacher
from fopro_jax.jobs.advice import advise, finetuning_minutes
from fopro_jax.jobs.copy_search import Search, search_copies
from fopro_jax.jobs.encoding import (
    STUDENT_FILE,
    encode_sets,
    load_encoder,
    save_encoded,
)
from fopro_jax.jobs.request import Learnt, Request
from fopro_jax.jobs.results import gather_findings, write_results
from fopro_jax.jobs.scoring import with_tests
from fopro_jax.jobs.trainer import run_trainer
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.evaluation import Answers, Evaluation
from fopro_jax.model.model import Model
from fopro_jax.model.storage import save_model
from fopro_jax.recipe import concluding
from fopro_jax.recipe.concluding import Conclusion
from fopro_jax.review import gallery
from fopro_jax.review.thumbnails import THUMBNAILS
from fopro_jax.training import hosts

logger = logging.getLogger(__name__)

UNTRAINED = {"steps": 0, "resumed_from_step": 0, "history": []}


def carry_out(request: Request, folder: Path, run: Path) -> None:
    """Every host calls this. The first writes to `folder`, which is `run` or is to replace it."""
    plan, sets, roster = request.plan, request.sets, request.roster
    logger.info(
        "%s, %s, %s; %s.",
        counted(len(sets.class_names), "class", "classes"),
        counted(len(sets.web), "web file"),
        counted(len(sets.shots), "trusted photo"),
        counted(jax.device_count(), f"{jax.default_backend()} device"),
    )
    warn_of_unused_gpu()
    rows = hashlib.sha256(roster.labels.tobytes() + roster.included.tobytes()).hexdigest()
    hosts.check_same(settings=plan.config.to_dict(), images=[rows, len(sets.web), len(sets.shots)])
    if plan.is_paper:
        search = search_copies(sets, roster, plan.config.find_copies)
        trained = run_trainer(plan, sets, search.roster, folder)
        encoded = encode_sets(plan, [trained.encoder], sets)
        learnt = Learnt((trained.encoder,), encoded, *trained[1:])
    else:
        if plan.has_student and plan.config.student.teacher:
            with hosts.together():
                open_teacher(plan)  # A mistake in it need not wait for all the images.
        if plan.method and plan.config.encoder.name == "dinov2_small":
            time_needed = counted(finetuning_minutes(plan.config, roster), "minute")
            logger.info("After the frozen encoders, fine-tuning takes about %s.", time_needed)
        learnt = encode_frozen(request)  # First, as it sketches each image while it is decoded.
        search = search_copies(sets, roster, plan.config.find_copies)
        learnt = learnt._replace(encoded=learnt.encoded._replace(in_scene=search.in_scene))
        if plan.has_student:
            learnt = distil(request, learnt, search, folder)
        elif plan.method:
            learnt = adapt(request, learnt, search, folder)
    finish(request, learnt, search, folder, run)


def encode_frozen(request: Request) -> Learnt:
    plan, sets, config = request.plan, request.sets, request.plan.config
    with hosts.together():
        warm = load_warm_start(config, sets.class_names)
        encoders = tuple(
            dataclasses.replace(load_encoder(config, *one, warm), crops_wide=False)
            for one in plan.frozen
        )
        # Words come first, so that a mistake in them does not wait for all the images.
        words: dict[str, Any] = {}
        if text := plan.text:
            width = sum(encoder.width for encoder in encoders)
            words["text_logits"] = text.logits
            if are_meaningful(request.meanings):
                words["names"] = text.describe(request.meanings, width)
            if request.unwanted:
                words["unwanted"] = text.describe(request.unwanted, width)
    # The report of a large run shows too few of its images to make thumbnails of all.
    also = [THUMBNAILS] * (len(sets.web) <= 2 * gallery.PICTURES)
    also += [SKETCHES] * config.find_copies
    return Learnt(encoders, encode_sets(plan, encoders, sets, also)._replace(**words), UNTRAINED)


def conclude(request: Request, learnt: Learnt, search: Search) -> Conclusion:
    """The verdicts and the head. It reads no image."""
    encoded, roster = learnt.encoded, search.roster
    request.sets.check_usable(roster, encoded.readable, encoded.names.any(axis=1))
    if learnt.verdicts:
        return concluding.follow(learnt.verdicts, encoded, roster, search.pictures)
    conclusion = concluding.conclude(encoded, roster, search.pictures)
    check_photos_match(conclusion.fitted, request.sets.class_names)
    if learnt.student:
        return concluding.teach(conclusion, learnt.student, roster, search.pictures)
    return conclusion


def finish(request: Request, learnt: Learnt, search: Search, folder: Path, run: Path) -> None:
    """The quick part of a run, which is all that the app repeats for new corrections."""
    plan, sets = request.plan, request.sets
    with hosts.together():
        conclusion = conclude(request, learnt, search)
    model, answers = None, {}
    if request.classifies and (fitted := conclusion.fitted):
        model = Model(
            class_names=sets.class_names,
            encoders=learnt.encoders,
            head=fitted.head,
            fixed={"readout": learnt.readout} if learnt.readout else {},
            statistics=fitted.statistics,
            text_weights=plan.text.weights if plan.text and not learnt.student else "",
            aliases=sets.aliases,
        )
        for name, images in sets.tests.items():
            own = hosts.own_images(images)
            outputs = model.run(own, "Encoding test photos")
            found = Answers.collect(own, outputs, len(model.head.logits.kernel))
            answers[name] = Answers(*(hosts.all_rows(column, len(images)) for column in found))
    if not hosts.is_first():
        return
    scored = {
        name: Evaluation(sets.tests[name], found, search.has_trained(name, sets.tests[name]))
        for name, found in answers.items()
    }
    photos = scored["test"].photos() if "test" in scored else []
    if photos:
        shipped = learnt.shipped._replace(tests=scored["test"].counted.features)
        learnt = (
            learnt._replace(student=shipped) if learnt.student else learnt._replace(encoded=shipped)
        )
    findings = gather_findings(sets, search, learnt.encoded, conclusion, scored)
    findings = with_tests(
        findings, photos, conclusion, search.roster, learnt.encoded, learnt.shipped
    )
    findings.metrics.update(
        {"devices": jax.device_count()} | learnt.metrics, method=plan.config.method
    )
    if not plan.method:
        findings.metrics.update(advise(plan, conclusion.fitted, search.roster))
    save_encoded(learnt.encoded, folder)
    if learnt.student:
        save_encoded(learnt.student, folder, STUDENT_FILE)
    if model:
        save_model(model, folder)
        search.seen().save(folder)
    findings.metrics["seconds"] = round(time.monotonic() - request.started, 1)
    write_results(folder, findings, sets, run)
    write_json(folder / "metrics.json", findings.metrics)  # It marks the run as finished.
