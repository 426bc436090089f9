"""The steps of every run: judge, perhaps adapt an encoder, encode, fit the head, and write."""

import dataclasses
import hashlib
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fopro_jax.accelerators import warn_of_unused_gpu
from fopro_jax.copies.sketches import SKETCHES
from fopro_jax.data.roster import Judgement, Roster
from fopro_jax.encoders.names import are_meaningful
from fopro_jax.errors import FoproError, counted, first_few
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.formats.files import write_json
from fopro_jax.jobs.advice import advise, finetuning_minutes
from fopro_jax.jobs.copy_search import Search, search_copies
from fopro_jax.jobs.encoding import (
    STUDENT_FILE,
    beside,
    encode_as_run,
    encode_sets,
    encode_tests,
    encode_trained,
    load_encoder,
    save_encoded,
)
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.plan import Plan
from fopro_jax.jobs.results import gather_findings, with_tests, write_results
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.jobs.trainer import adapt_encoder, run_trainer
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.evaluation import Answers, Evaluation
from fopro_jax.model.model import Model
from fopro_jax.model.storage import load_model, save_model
from fopro_jax.recipe import concluding
from fopro_jax.recipe.concluding import Conclusion
from fopro_jax.recipe.learning import Fitted
from fopro_jax.recipe.priors import Priors, teaching_features
from fopro_jax.recipe.rows import Encoded
from fopro_jax.review import gallery
from fopro_jax.review.thumbnails import THUMBNAILS
from fopro_jax.training import hosts

logger = logging.getLogger(__name__)

UNTRAINED = {"steps": 0, "resumed_from_step": 0, "history": []}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """`roster` has the user's corrections. `meanings` say in words what each class is."""

    plan: Plan
    classifies: bool
    sets: Sets
    roster: Roster
    meanings: Sequence[str] = ()
    unwanted: Sequence[str] = ()
    started: float = dataclasses.field(default_factory=time.monotonic)


class Learnt(NamedTuple):
    """The slow part of a run. A paper's method also gives its own `verdicts` and `readout`.

    With a `student`, the `encoders` are its own, and `encoded` is by its teacher.
    """

    encoders: tuple[FrozenEncoder, ...]
    encoded: Encoded
    metrics: dict[str, Any]
    verdicts: Judgement | None = None
    readout: dict[str, Any] | None = None
    student: Encoded | None = None

    @property
    def shipped(self) -> Encoded:
        """By the model's encoders."""
        return self.student or self.encoded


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


def adapt(request: Request, frozen: Learnt, search: Search, folder: Path) -> Learnt:
    """FoPro trains an encoder from the frozen ones' beliefs. It then stands beside them."""
    plan, sets, priors = request.plan, request.sets, _gather_priors(request, frozen.encoded, search)
    encoder, early, metrics = adapt_encoder(plan, sets, search.roster, priors, folder)
    encoded = beside(frozen.encoded, encode_trained(plan, sets, encoder, early, priors))
    return Learnt((*frozen.encoders, encoder), encoded, metrics)


def distil(request: Request, frozen: Learnt, search: Search, folder: Path) -> Learnt:
    """As `adapt`, but the encoder also learns their features, and then stands alone."""
    plan, sets, (teachers, encoded, *_) = request.plan, request.sets, frozen
    if plan.config.student.teacher:
        with hosts.together():
            run, tuned = open_teacher(plan)
        own = encode_as_run(plan, sets, tuned, run.encoded, run.catalogue.contents)
        teachers, encoded = (*teachers, tuned), beside(encoded, own)
    if test := sets.tests.get("test"):
        features, readable = encode_tests(teachers, test)
        encoded = encoded._replace(tests=features[readable & ~search.has_trained("test", test)])
    priors = _gather_priors(request, encoded, search)
    (taught,) = hosts.arrays_from_first(
        lambda: [teaching_features(encoded.features, priors.trains)]
    )
    encoder, early, metrics = adapt_encoder(plan, sets, search.roster, priors, folder, taught)
    student = encode_trained(plan, sets, encoder, early, priors)
    return Learnt((encoder,), encoded, metrics, student=student._replace(in_scene=search.in_scene))


def open_teacher(plan: Plan) -> tuple[Any, FrozenEncoder]:
    """The run that `student.teacher` names, and its fine-tuned encoder."""
    run = StoredRun.open(Path(plan.config.student.teacher).expanduser(), {})
    if run.encoded is None or not run.encoded.has_trained.any() or run.plan.has_student:
        raise FoproError(
            f"{run.folder} has no fine-tuned encoder. Give a run of --config finetune, or leave "
            "out --teacher: the frozen encoders teach without one."
        )
    return run, load_model(run.folder).encoders[-1]


def _gather_priors(request: Request, encoded: Encoded, search: Search) -> Priors:
    def judge() -> Priors:
        request.sets.check_usable(search.roster, encoded.readable, encoded.names.any(axis=1))
        priors, fitted = concluding.start_training(encoded, search.roster, search.pictures)
        _check_photos_match(fitted, request.sets.class_names)
        return priors.tempered(search.roster, request.plan.config.adapt.frozen_prior)

    # Hosts round differently, and would hang if they trained on different rows.
    return Priors(*map(np.asarray, hosts.arrays_from_first(judge)))


def conclude(request: Request, learnt: Learnt, search: Search) -> Conclusion:
    """The verdicts and the head. It reads no image."""
    encoded, roster = learnt.encoded, search.roster
    request.sets.check_usable(roster, encoded.readable, encoded.names.any(axis=1))
    if learnt.verdicts:
        return concluding.follow(learnt.verdicts, encoded, roster, search.pictures)
    conclusion = concluding.conclude(encoded, roster, search.pictures)
    _check_photos_match(conclusion.fitted, request.sets.class_names)
    if learnt.student:
        return concluding.teach(conclusion, learnt.student, roster, search.pictures)
    return conclusion


def _check_photos_match(fitted: Fitted | None, names: Sequence[str]) -> None:
    if fitted and fitted.mismatched:
        pairs = [f"{names[given]} as {names[shown]}" for given, shown in fitted.mismatched.items()]
        raise FoproError(
            f"The trusted photos of most classes look like other web folders: {first_few(pairs)}. "
            "Check how both are labelled. If the photos are right, say `keep` for one of them in "
            "--corrections."
        )


def finish(request: Request, learnt: Learnt, search: Search, folder: Path, run: Path) -> None:
    """The quick part of a run, which is all that the app repeats for new corrections."""
    plan, sets = request.plan, request.sets
    with hosts.together():
        conclusion = conclude(request, learnt, search)
    model, scored = None, {}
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
            answers = Answers(*(hosts.all_rows(column, len(images)) for column in found))
            scored[name] = Evaluation(images, answers, search.has_trained(name, images))
    if not hosts.is_first():
        return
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
        findings.metrics.update(advise(conclusion.fitted, search.roster))
    save_encoded(learnt.encoded, folder)
    if learnt.student:
        save_encoded(learnt.student, folder, STUDENT_FILE)
    if model:
        save_model(model, folder)
        search.seen().save(folder)
    findings.metrics["seconds"] = round(time.monotonic() - request.started, 1)
    write_results(folder, findings, sets, run)
    write_json(folder / "metrics.json", findings.metrics)  # It marks the run as finished.
