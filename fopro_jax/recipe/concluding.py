"""The whole recipe on a run's features: a verdict on each file, and a head."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.data.roster import OUTLIER, Judgement, Reason, Role, Roster
from fopro_jax.recipe.anchoring import Settings
from fopro_jax.recipe.fitting import Fitted, fit_classifier
from fopro_jax.recipe.judging import Beliefs, judge_files
from fopro_jax.recipe.likeness import fit_space
from fopro_jax.recipe.rows import Encoded, Rows, distinct_rows
from fopro_jax.recipe.self_training import worth_labelling
from fopro_jax.recipe.streaming import Selection, by_rows

_KEEP, _SURE = 0.6, 0.95


class Conclusion(NamedTuple):
    """By roster row. `to_label` has the unlabelled photos, those most worth labelling first."""

    judgement: Judgement
    fitted: Fitted | None
    to_label: list[int]


def conclude(
    encoded: Encoded, roster: Roster, pictures: np.ndarray, settings: Settings, *, classifies: bool
) -> Conclusion:
    """Judges the files and, if it `classifies` or there are photos to check, fits a head.

    `pictures` int[N] is the same for copies.
    """
    rows, place = distinct_rows(encoded, roster, pictures)
    space, trusted = fit_space(rows.of(Role.WEB)), np.flatnonzero(rows.roles == Role.TRUSTED)

    def fit(rows: Rows, names: np.ndarray) -> Fitted:
        return fit_classifier(rows, beliefs, settings, names, roster.class_weights)

    beliefs, fitted = judge_files(rows, encoded.names, encoded.unwanted, space), None
    if roster.classes > 1 and (classifies or len(trusted)):
        fitted = fit(rows, encoded.names)
        if fitted.doubted.any() and not fitted.mismatched:  # It must not go on judging its folder.
            believed = rows.counts & ~np.isin(np.arange(len(rows)), trusted[fitted.doubted])
            without = dataclasses.replace(rows, counts=believed)
            beliefs = judge_files(without, encoded.names, encoded.unwanted, space)
            fitted = fit(rows, encoded.names)
        if encoded.is_adapted and fitted.estimate:
            # The last encoder has trained on the photos, so holding them out of the head flatters.
            frozen = rows.without_last_encoder()
            honest = fit(frozen, encoded.names[:, : sum(frozen.widths)]).estimate
            if honest and honest.accuracy <= fitted.estimate.accuracy:
                fitted = fitted._replace(estimate=honest)

    # A trusted photo that nothing could check keeps the benefit of the doubt.
    found = Judgement.of_labels(rows.stated_labels, 0.99)
    for column, values in zip(found, decide(beliefs), strict=True):
        column[rows.roles == Role.WEB] = values
    turns = np.zeros(len(rows))
    if fitted:
        _judge_photos(found, fitted, trusted)
        turns = _judge_unlabelled(found, fitted, rows)
    judgement = Judgement(*(column[place] for column in found))._replace(readable=encoded.readable)
    pool = np.flatnonzero(encoded.readable & (roster.roles == Role.UNLABELLED) & roster.included)
    pool = pool[np.unique(place[pool], return_index=True)[1]]
    to_label = pool[np.argsort(turns[place[pool]], kind="stable")].tolist()
    return Conclusion(judgement.obeying(roster), fitted, to_label)


def follow(
    judgement: Judgement, encoded: Encoded, roster: Roster, pictures: np.ndarray, settings: Settings
) -> Conclusion:
    """As `conclude`, where another method has judged the files. The head takes its word."""
    judgement = judgement._replace(readable=encoded.readable).obeying(roster)
    rows, place = distinct_rows(encoded, roster, pictures)
    labels = np.zeros(len(rows), int)
    labels[place[encoded.readable]] = judgement.labels[encoded.readable]
    beliefs = Beliefs.settled(labels[rows.roles == Role.WEB])
    fitted = fit_classifier(rows, beliefs, settings)
    # The photos have trained that method's classifier, so they say nothing of its accuracy.
    return Conclusion(judgement, fitted._replace(estimate=None, mismatched={}), [])


def decide(beliefs: Beliefs) -> Judgement:
    """About the web files: keep, relabel when sure, and otherwise drop."""
    candidates, shares = beliefs.candidates, beliefs.shares
    best = shares.argmax(axis=1)
    likeliest, own = candidates[np.arange(len(best)), best], shares[:, 0]
    # A stranger is more like some class than the others. Only a typical picture of it may move.
    is_sure = (shares.max(axis=1) > _SURE) & beliefs.typical
    labels = np.select([own > _KEEP, is_sure], [candidates[:, 0], likeliest], OUTLIER)
    is_rival = (best > 0) & (shares.max(axis=1) > 1 - shares.sum(axis=1))
    reasons = np.select(
        [~beliefs.judged, beliefs.off_topic, is_rival],
        [Reason.NOT_JUDGED, Reason.OFF_TOPIC, Reason.UNSURE],
        Reason.NONE,
    )
    return Judgement(labels, own, likeliest, reasons, np.ones(len(own), bool))


def starting_labels(roster: Roster, judgement: Judgement) -> tuple[np.ndarray, np.ndarray]:
    """The labels to train from, which the trainer may yet correct, and bool[N]: the rows that do.

    A class that would lose all its files keeps them.
    """
    included = roster.included & judgement.readable
    is_lost = ~np.isin(roster.labels, judgement.labels[included])
    labels = np.where(is_lost, roster.labels, judgement.labels)
    included &= labels != OUTLIER
    return np.where(included, labels, roster.labels), included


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
