"""Trains an encoder from the frozen ones' beliefs: to stand beside them, or as their student."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.errors import FoproError, first_few
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.jobs.copy_search import Search
from fopro_jax.jobs.encoding import encode_tests
from fopro_jax.jobs.joining import beside, encode_as_run, encode_trained
from fopro_jax.jobs.plan import Plan
from fopro_jax.jobs.request import Learnt, Request
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.jobs.trainer import adapt_encoder
from fopro_jax.model.storage import load_model
from fopro_jax.recipe import concluding
from fopro_jax.recipe.learning import Fitted
from fopro_jax.recipe.priors import Priors, teaching_features
from fopro_jax.recipe.rows import Encoded
from fopro_jax.training import hosts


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
        check_photos_match(fitted, request.sets.class_names)
        return priors.tempered(search.roster, request.plan.config.adapt.frozen_prior)

    # Hosts round differently, and would hang if they trained on different rows.
    return Priors(*map(np.asarray, hosts.arrays_from_first(judge)))


def check_photos_match(fitted: Fitted | None, names: Sequence[str]) -> None:
    if fitted and fitted.mismatched:
        pairs = [f"{names[given]} as {names[shown]}" for given, shown in fitted.mismatched.items()]
        raise FoproError(
            f"The trusted photos of most classes look like other web folders: {first_few(pairs)}. "
            "Check how both are labelled. If the photos are right, say `keep` for one of them in "
            "--corrections."
        )
