"""A finished run under other answers: judged again in memory, or finished again in its folder.

Both go by the features that the run stored. Neither trains an encoder.
"""

import dataclasses

import numpy as np

from fopro_jax.copies.holding_out import hold_out
from fopro_jax.copies.search import NO_GROUP
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs import kept_corrections, pipeline, records, run_folder
from fopro_jax.jobs.copy_search import Search, search_copies
from fopro_jax.jobs.request import Learnt, Request
from fopro_jax.jobs.results import describe_fit
from fopro_jax.jobs.scoring import since, with_tests
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.model.evaluation import Answers, score
from fopro_jax.model.model import Output
from fopro_jax.model.storage import load_model
from fopro_jax.precision import products
from fopro_jax.recipe.head import Head
from fopro_jax.review.findings import Findings
from fopro_jax.review.verdicts import give_verdicts


def is_revisable(run: StoredRun) -> bool:
    """A paper's verdicts come from its training, and format 3 kept no trained features."""
    if run.encoded is None or run.plan.is_paper:
        return False
    return bool((run.student or run.encoded).has_trained.any() or not run.plan.method)


def is_encoder_behind(run: StoredRun, answers: dict[int, int]) -> bool:
    """Whether the run has an adapted encoder that trained under other answers than these."""
    is_adapted = bool(run.plan.method) and is_revisable(run)
    return is_adapted and run.record["corrections"] != kept_corrections.digest(answers)


def judge_again(run: StoredRun, answers: dict[int, int]) -> tuple[Findings, Head | None]:
    """The verdicts and the head that `store_again` would store. It reads no image."""
    request, learnt = _restore(run, answers)
    before, names = run.findings, run.findings.class_names
    leaks = {one.duplicate_group: one.leak for one in before.files if one.leak}
    leaders = np.array([*(one.duplicate_group or NO_GROUP for one in before.files), *leaks])
    held = hold_out(leaders, request.roster, learnt.encoded.readable, [*leaks.values()], names)
    conclusion = pipeline.conclude(request, learnt, Search(run.catalogue, *held))
    judgement, fitted = conclusion[:2]
    findings = dataclasses.replace(
        before,
        answers=answers,
        files=give_verdicts(run.catalogue, judgement, held[1], lambda k: before.files[k].reason),
        to_label=conclusion.to_label,
        new_kinds=conclusion.new_kinds,
        metrics=describe_fit(conclusion, learnt.encoded, names),
        tests=(),
    )
    counts = {"classes": len(names), "web_images": len(run.sets.web), "corrections": len(answers)}
    findings.metrics.update(counts, shots=len(findings.trusted()))
    if fitted and before.tests:
        tests = learnt.shipped.tests.astype(np.float32)
        found = Answers.of(Output(tests, *fitted.head.answer(tests)))
        label_of = {name: label for label, name in enumerate(names)}
        summary = score(found, np.array([label_of[x.true_label] for x in before.tests]), names)
        findings.metrics.update({f"test_{key}": value for key, value in summary.items()})
        photos = found.replacing(before.tests, names)
        findings = with_tests(findings, photos, conclusion, held[0], learnt.encoded, learnt.shipped)
    findings.metrics.update(since(before, findings))
    return findings, fitted.head if fitted else None


def store_again(run: StoredRun, answers: dict[int, int]) -> None:
    """Replaces the run's verdicts and model, on the files that it judged."""
    request, learnt = _restore(run, answers)
    sets = dataclasses.replace(run.sets, tests=run.open_tests())
    pairs = zip(run.findings.files, sets.catalogue.contents, strict=True)
    if changed := [one.path for one, content in pairs if one.content != content]:
        raise FoproError(
            f"Pictures have changed or moved since the run, such as {first_few(changed, 1)}. Run "
            "its command again, which obeys your corrections."
        )
    # If the digest stays, the run's command sees that its encoder has yet to learn from them.
    obeying = {} if run.plan.method else {"corrections": kept_corrections.digest(answers)}
    with run_folder.revise(run.folder, run.record | obeying) as folder:
        now = records.upgraded(read_json(locate(run.folder, "config.json")))
        if records.differences(now, run.record | obeying).keys() - obeying.keys():
            raise FoproError(f"Another command has changed {run.folder}. Apply again.")
        if request.classifies:
            learnt = learnt._replace(encoders=load_model(run.folder).encoders)
        with products(run.plan.config.precision):
            search = search_copies(sets, request.roster, run.plan.config.find_copies)
            request = dataclasses.replace(request, sets=sets)
            pipeline.finish(request, learnt, search, folder, run.folder)


def _restore(run: StoredRun, answers: dict[int, int]) -> tuple[Request, Learnt]:
    if run.encoded is None or not is_revisable(run):
        raise FoproError(
            "This run's verdicts come from its training. Run its command again to obey the "
            "corrections."
        )
    roster = run.sets.roster().corrected(answers)
    classifies = run.record["job"] == "train"
    request = Request(plan=run.plan, classifies=classifies, sets=run.sets, roster=roster)
    training = {key: run.findings.metrics[key] for key in pipeline.UNTRAINED}
    return request, Learnt((), run.encoded, training, student=run.student)
