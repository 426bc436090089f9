"""Runs the default recipe on a run's features. It reads no image."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.data.roster import OUTLIER, Judgement, Reason, Role, Roster
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.disk_rows import DiskRows, save_archive
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.jobs.lasting_space import lasting_space, lone_drops
from fopro_jax.jobs.results import Conclusion
from fopro_jax.recipe.anchoring import Settings
from fopro_jax.recipe.deciding import decide
from fopro_jax.recipe.estimate import Estimate
from fopro_jax.recipe.fitting import Fitted, fit_classifier
from fopro_jax.recipe.judging import judge_files
from fopro_jax.recipe.rows import NO_ANSWER, Rows
from fopro_jax.recipe.self_training import worth_labelling
from fopro_jax.recipe.streaming import Selection, by_rows, read
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.class_summaries import photo_needs
from fopro_jax.review.layout import Layout, draw_sample

FILE = "features.npz"
_MAX_WIDTH, _MAX_CLASSES, _MAX_IMAGES = 4096, 5000, 5_000_000
_WEAKEST, _HELD_IN_MEMORY = 5, 16_384


class Encoded(NamedTuple):
    """What the encoders made of a run, by roster row. The run keeps it, to be judged again.

    Attributes:
        features: float16[N, D], with `widths` and `acuity` as in `Rows`.
        names: [C, D], zeros where names are not read.
        unwanted: [U, D].
    """

    features: np.ndarray | DiskRows
    widths: np.ndarray
    acuity: np.ndarray
    readable: np.ndarray
    names: np.ndarray
    unwanted: np.ndarray

    def save(self, run: Path) -> None:
        save_archive(run / FILE, self._asdict())

    @classmethod
    def load(cls, run: Path) -> "Encoded | None":
        if not (path := locate(run, FILE)).exists():
            return None
        try:
            with np.load(path) as arrays:
                rest = [arrays[name] for name in cls._fields[1:]]
            return cls(DiskRows.in_archive(path, "features"), *rest)
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise FoproError(f"{path} is damaged. Run again with --overwrite.") from error


def check_size(roster: Roster, width: int) -> None:
    if width > _MAX_WIDTH or roster.classes > _MAX_CLASSES or len(roster) > _MAX_IMAGES:
        raise FoproError(
            f"The default recipe takes up to {_MAX_WIDTH:,} features, {_MAX_CLASSES:,} classes "
            f"and {_MAX_IMAGES:,} images; this run has {width:,} features, {roster.classes:,} "
            f"classes and {len(roster):,} images. Pass --config.method=fopro_paper."
        )


def conclude(
    encoded: Encoded,
    catalogue: Catalogue,
    roster: Roster,
    answers: dict[int, int],
    groups: dict[int, int],
    settings: Settings,
    *,
    classifies: bool,
) -> tuple[Conclusion, Fitted | None]:
    """Judges the files and, if it `classifies` or there are photos to check, fits a classifier.

    `roster` obeys the `answers`. `groups` are those of copies.
    """
    rows, place = distinct_rows(encoded, catalogue, roster, answers, groups)
    names, fitted, trusted = catalogue.class_names, None, np.flatnonzero(rows.roles == Role.TRUSTED)
    drops = lone_drops(answers, catalogue.contents, groups)
    space = lasting_space(rows, place[drops[encoded.readable[drops]]])
    beliefs = judge_files(rows, encoded.names, encoded.unwanted, space)
    if len(names) > 1 and (classifies or len(trusted)):
        fitted = fit_classifier(rows, beliefs, settings, encoded.names, roster.class_weights)
        _check_photos_match(fitted, names)
        if fitted.doubted.any():  # A wrong photo must not go on judging its folder.
            believed = rows.counts & ~np.isin(np.arange(len(rows)), trusted[fitted.doubted])
            beliefs = judge_files(
                dataclasses.replace(rows, counts=believed), encoded.names, encoded.unwanted, space
            )
            fitted = fit_classifier(rows, beliefs, settings, encoded.names, roster.class_weights)

    # A trusted photo that nothing could check keeps the benefit of the doubt.
    stated, count = rows.stated_labels, len(rows)
    found = Judgement(
        stated.copy(),
        np.full(count, 0.99),
        rows.labels.copy(),
        np.zeros(count, int),
        np.ones(count, bool),
    )
    for column, values in zip(found, decide(beliefs), strict=True):
        column[rows.roles == Role.WEB] = values
    order, needs, metrics = np.zeros(count), [(1.0, "it has no trusted photo")] * len(names), {}
    if fitted:
        _judge_photos(found, fitted, trusted)
        order = _judge_unlabelled(found, fitted, rows)
        is_used = stated[trusted] != OUTLIER
        needs = photo_needs(names, stated[trusted][is_used], fitted.cosines[is_used])
        metrics = _describe_estimate(fitted.estimate, names) if fitted.estimate else {}
        if encoded.names.any():
            unused = np.flatnonzero(~fitted.head.names.any(axis=1))
            metrics["unused_names"] = [names[label] for label in unused]

    judgement = Judgement(*(column[place] for column in found))._replace(readable=encoded.readable)
    labels = judgement.labels.copy()
    labels[list(answers)] = list(answers.values())
    roles = np.where(encoded.readable, catalogue.roles, -1)
    sample = np.concatenate(
        [draw_sample(roles, labels, len(names), role) for role in (Role.WEB, Role.TRUSTED)]
    )
    pool = np.flatnonzero(encoded.readable & (roster.roles == Role.UNLABELLED) & roster.included)
    pool = pool[np.unique(place[pool], return_index=True)[1]]
    conclusion = Conclusion(
        judgement=judgement,
        layout=Layout.around_means(
            sample, labels[sample], read(rows.features, place[sample]), len(names)
        ),
        needs=needs,
        to_label=pool[np.argsort(order[place[pool]], kind="stable")].tolist(),
        metrics=metrics,
    )
    return conclusion, fitted


def distinct_rows(
    encoded: Encoded,
    catalogue: Catalogue,
    roster: Roster,
    answers: dict[int, int],
    groups: dict[int, int],
) -> tuple[Rows, np.ndarray]:
    """One row for all the copies of a picture in a folder, and each file's place among the rows.

    Of a picture's rows only one counts: a trusted photo, or else one that the user has answered.
    """
    said = np.full(len(roster), NO_ANSWER)
    said[list(answers)] = list(answers.values())
    given = np.where(catalogue.labels == OUTLIER, roster.labels, catalogue.labels)
    firsts: dict[str, int] = {}
    pictures = np.array([firsts.setdefault(x, row) for row, x in enumerate(catalogue.contents)])
    pictures[list(groups)] = len(roster) + np.array(list(groups.values()), int)

    readable = np.flatnonzero(encoded.readable)
    ranks = (said == NO_ANSWER, ~roster.trusted, ~roster.included)
    readable = readable[np.lexsort([rank[readable] for rank in ranks])]
    kinds = (pictures * len(Role) + roster.roles) * roster.classes + given
    keys = np.unique(kinds[readable], return_inverse=True)[1]
    by_answer = np.argsort(said[readable] == NO_ANSWER, kind="stable")
    speakers = readable[by_answer[np.unique(keys[by_answer], return_index=True)[1]]]
    chosen, place = np.sort(speakers), np.zeros(len(roster), int)
    place[readable] = np.searchsorted(chosen, speakers[keys])

    candidates = readable[np.isin(readable, chosen) & roster.included[readable]]
    counted = candidates[np.unique(pictures[candidates], return_index=True)[1]]
    counts = np.isin(chosen, counted)
    if not (counts & roster.web[chosen]).any():  # Every web file copies a trusted photo.
        counts |= (roster.web & roster.included)[chosen]
    features = Selection(encoded.features, chosen)
    rows = Rows(
        features=features[:] if len(chosen) <= _HELD_IN_MEMORY else features,
        widths=tuple(encoded.widths.tolist()),
        acuity=tuple(encoded.acuity.tolist()),
        roles=roster.roles[chosen],
        labels=given[chosen],
        answers=said[chosen],
        counts=counts,
        classes=roster.classes,
    )
    return rows, place


def _check_photos_match(fitted: Fitted, names: Sequence[str]) -> None:
    if fitted.mismatched:
        pairs = [f"{names[given]} as {names[shown]}" for given, shown in fitted.mismatched.items()]
        raise FoproError(
            f"The trusted photos of most classes look like other web folders: {first_few(pairs)}. "
            "Check how both are labelled. If the photos are right, say `keep` for one of them in "
            "--corrections."
        )


def _judge_photos(found: Judgement, fitted: Fitted, trusted: np.ndarray) -> None:
    is_checked, doubted = ~np.isnan(fitted.photo_scores), trusted[fitted.doubted]
    found.scores[trusted[is_checked]] = fitted.photo_scores[is_checked]
    found.labels[doubted], found.reasons[doubted] = OUTLIER, Reason.UNSURE
    found.likeliest[doubted] = fitted.likeliest[fitted.doubted]


def _judge_unlabelled(found: Judgement, fitted: Fitted, rows: Rows) -> np.ndarray:
    """Gives each its likeliest class and that class's probability. Returns their turns, [N]."""
    pool, turns = np.flatnonzero(rows.roles == Role.UNLABELLED), np.zeros(len(rows))

    def answer(features: np.ndarray) -> tuple[np.ndarray, ...]:
        logits, strangeness = fitted.head.answer(features.astype(np.float32))
        chances = softmax(logits, axis=1)
        return chances.argmax(axis=1), np.sort(chances, axis=1)[:, -2:].copy(), strangeness <= 0

    if len(pool):
        likeliest, chances, is_known = by_rows(answer, Selection(rows.features, pool), size=2048)
        found.likeliest[pool], found.scores[pool] = likeliest, chances[:, -1]
        turns[pool[worth_labelling(likeliest, chances, is_known)]] = np.arange(len(pool))
    return turns


def _describe_estimate(estimate: Estimate, names: Sequence[str]) -> dict[str, Any]:
    by_class = estimate.class_accuracy
    weakest = [k for k in np.argsort(by_class)[:_WEAKEST] if by_class[k] < 0.9]
    return {
        "estimated_accuracy": round(estimate.accuracy, 4),
        "estimated_accuracy_interval": [round(end, 4) for end in estimate.interval],
        "estimated_from": estimate.photos,
        "estimated_accuracy_without": {key: round(x, 4) for key, x in estimate.without.items()},
        "weakest_classes": {names[k]: round(float(by_class[k]), 4) for k in weakest},
    }
