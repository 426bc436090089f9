"""The whole recipe on a run's features: a verdict on each file, and a head."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.data.roster import OUTLIER, Judgement, Reason, Role, Roster
from fopro_jax.recipe.constants import ALPHA
from fopro_jax.recipe.judging import decide
from fopro_jax.recipe.learning import Fitted, learn
from fopro_jax.recipe.neighbours import new_kinds
from fopro_jax.recipe.priors import Priors, gather_priors
from fopro_jax.recipe.rows import Encoded, Rows, distinct_rows
from fopro_jax.recipe.self_training import worth_labelling
from fopro_jax.recipe.streaming import Selection, by_rows, read, sample

_MOST_GROUPED = 4096


class Conclusion(NamedTuple):
    """By roster row.

    Attributes:
        to_label: The unlabelled photos, those most worth labelling first.
        new_kinds: Groups of them that fit no class.
        teacher: What judged the files, if `fitted` is its student.
    """

    judgement: Judgement
    fitted: Fitted | None
    to_label: list[int]
    new_kinds: Sequence[list[int]] = ()
    teacher: Fitted | None = None


def conclude(encoded: Encoded, roster: Roster, pictures: np.ndarray) -> Conclusion:
    """`pictures` int[N] is the same for copies."""
    rows, place = distinct_rows(encoded, roster, pictures)
    beliefs, fitted = learn(rows, encoded, roster.class_weights)
    # A trusted photo that nothing could check keeps the benefit of the doubt.
    found = Judgement.of_labels(rows.stated_labels, 1 - ALPHA)
    for column, values in zip(found, decide(beliefs), strict=True):
        column[rows.roles == Role.WEB] = values
    turns = np.zeros(len(rows))
    if fitted:
        _judge_photos(found, fitted)
        turns = _judge_unlabelled(found, fitted, rows)
    judgement = Judgement(*(column[place] for column in found))._replace(readable=encoded.readable)
    pool = np.flatnonzero(encoded.readable & (roster.roles == Role.UNLABELLED) & roster.included)
    pool = pool[np.unique(place[pool], return_index=True)[1]]
    to_label = pool[np.argsort(turns[place[pool]], kind="stable")].tolist()
    judgement, groups = judgement.obeying(roster), []
    if fitted and len(pool) and len(known := np.flatnonzero(trained_as(judgement, roster) >= 0)):
        pool, known = sample(pool, _MOST_GROUPED), sample(known, _MOST_GROUPED)
        found_kinds = new_kinds(fitted.head, *(read(encoded.features, x) for x in (pool, known)))
        groups = [pool[members].tolist() for members in found_kinds]
    return Conclusion(judgement, fitted, to_label, groups)


def trained_as(judgement: Judgement, roster: Roster) -> np.ndarray:
    """int[N]: the class that each row has taught, or OUTLIER."""
    teaches = judgement.readable & roster.included & (roster.roles != Role.UNLABELLED)
    return np.where(teaches, judgement.labels, OUTLIER)


def teach(taught: Conclusion, student: Encoded, roster: Roster, pictures: np.ndarray) -> Conclusion:
    """With the head of a `student`, which takes its teacher's word on each file."""
    judgement = taught.judgement
    # A file that was dropped only out of doubt is no example of `unknown`.
    included = roster.included & ~(roster.web & (judgement.reasons == Reason.UNSURE))
    fitted = follow(judgement, student, dataclasses.replace(roster, included=included), pictures)[1]
    return taught._replace(fitted=fitted, teacher=taught.fitted)


def follow(
    judgement: Judgement, encoded: Encoded, roster: Roster, pictures: np.ndarray
) -> Conclusion:
    """As `conclude`, where another method has judged the files. The head takes its word."""
    judgement = judgement._replace(readable=encoded.readable).obeying(roster)
    rows, place = distinct_rows(encoded, roster, pictures)
    labels = np.zeros(len(rows), int)
    labels[place[encoded.readable]] = judgement.labels[encoded.readable]
    _, fitted = learn(rows, encoded, roster.class_weights, labels[rows.roles == Role.WEB])
    return Conclusion(judgement, fitted, [])


def start_training(encoded: Encoded, roster: Roster, pictures: np.ndarray) -> tuple[Priors, Fitted]:
    """As `conclude`, for two classes or more, but it leaves every label in doubt."""
    rows, place = distinct_rows(encoded, roster, pictures)
    beliefs, fitted = learn(rows, encoded, roster.class_weights)
    assert fitted
    priors = gather_priors(rows, place, beliefs, fitted)
    return priors._replace(trains=priors.trains & roster.included & encoded.readable), fitted


def _judge_photos(found: Judgement, fitted: Fitted) -> None:
    rows, checked = fitted.rows, fitted.checked
    found.scores[rows[checked.is_scored]] = checked.right[checked.is_scored]
    doubted = rows[is_doubted := checked.right < 0.5]
    found.labels[doubted], found.reasons[doubted] = OUTLIER, Reason.UNSURE
    found.likeliest[doubted] = checked.logits[is_doubted].argmax(axis=1)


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
