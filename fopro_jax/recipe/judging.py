"""Judges web files: one mixture model, fitted by expectation maximisation.

A file shows one of the classes or none. If it shows one, the names, the trusted photos and the
other web files say which, and it may have slipped into another folder. If it shows none, it falls
short of the files that do. Shapes are as in `likeness`.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.recipe import belonging, slips
from fopro_jax.recipe.evidence import gather_evidence, pick
from fopro_jax.recipe.likeness import Space, fit_space
from fopro_jax.recipe.names import usable_names
from fopro_jax.recipe.neighbours import Neighbours
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import by_rows
from fopro_jax.recipe.teaching import taught_logits
from fopro_jax.recipe.weighing import fit_weights

_ROUNDS, _STEPS = 8, 3
_FEWEST_FILES = 4  # Fewer make no prototype worth judging by.
_FOLDER_PRIOR = 10  # The files by which a folder's own junk rate starts to outweigh that of all.
# Labels cannot tell sure sources and many slips from vague sources and few. This prior can.
_TOTAL_WEIGHT = 8.0
# People and encoders are misled by the same pictures, so their word together is not so sure.
_TEMPERATURE = 1.6
_TYPICAL = -2.0  # In deviations.


class Beliefs(NamedTuple):
    """About each web file.

    Attributes:
        candidates: int[N, k], its given label and then its likeliest other classes.
        shares: [N, k], the probability that it shows each. What is missing from 1 is no class.
        judged: bool[N]. Where false there was no evidence, and the shares are a guess.
        typical: bool[N], as much like its likeliest class as most of that class's files are.
        off_topic: bool[N], of no class, and among others like it in its folder.
    """

    candidates: np.ndarray
    shares: np.ndarray
    judged: np.ndarray
    typical: np.ndarray
    off_topic: np.ndarray

    @classmethod
    def settled(cls, labels: np.ndarray) -> "Beliefs":
        """That each file shows this class, or none if it is OUTLIER."""
        shares, yes = (labels != OUTLIER).astype(np.float32), np.ones(len(labels), bool)
        return cls(np.maximum(labels, 0)[:, None], shares[:, None], yes, yes, ~yes)


def judge_files(
    rows: Rows,
    names: np.ndarray | None = None,
    unwanted: np.ndarray | None = None,
    space: Space | None = None,
) -> Beliefs:
    """Beliefs about the web rows, in their order.

    Args:
        names: [C, D], whose products with features are cosines. Zero for a class with no name.
        unwanted: [U, D], the same for descriptions of what does not belong.
        space: That of the web rows, for one who judges them more than once.
    """
    web, photos, names = rows.of(Role.WEB), rows.of(Role.TRUSTED), usable_names(rows, names)
    photos = photos.take(photos.counts & (photos.stated_labels != OUTLIER))
    space, unwanted = space or fit_space(web), names[:0] if unwanted is None else unwanted
    evidence = gather_evidence(space, photos, names, unwanted)
    candidates, is_dropped = evidence.candidates, web.answers == OUTLIER
    as_given = np.eye(1, candidates.shape[1], dtype=np.float32)
    sizes = np.bincount(web.labels, web.counts, web.classes)
    by_chance = ((sizes + 1) / np.sum(sizes + 1))[web.labels]

    # `shares` are of the classes, if the file shows one; `junk` is the chance that it does not.
    shares, junk = _obeying(as_given, candidates, web.answers), is_dropped * 1.0
    filing = slips.even_slips(slips.FIRST_RATE, web.classes)[candidates, web.labels[:, None]]
    for turn in range(_ROUNDS):
        counts = ((1 - junk) * web.counts)[:, None].astype(np.float32)
        scores, prototype_cosines = evidence.class_scores(shares * counts)
        fitted, sources = counts[:, 0] > 0.5, scores.shape[2]
        prior = np.full(sources, _TOTAL_WEIGHT / sources)
        weights = fit_weights(scores, filing, prior, spread=1.5, is_used=fitted)
        chances = by_rows(functools.partial(_chances, weights.astype(np.float32)), scores)
        del scores
        for _ in range(_STEPS):
            shares, of_label = by_rows(_posterior, chances, filing, candidates, web.answers)
            filing = slips.fit_slips(candidates, shares * counts, web.classes)

        best = shares.argmax(axis=1)
        shown, measures = pick(candidates, best), evidence.measures(best, prototype_cosines)
        if turn < 2:  # Until then, the classes that files show are still changing.
            foreign = evidence.bad_query_logits(best, junk > 0.5)
            core = (
                belonging.first_core(measures, shown) * web.counts * ~is_dropped * expit(-foreign)
            )
        # Half of all junk goes with its folder, as leek soup does. The rest may be anywhere.
        from_label = np.log((chances[:, 0] + by_chance) / 2 / of_label)
        for _ in range(_STEPS):
            standing = belonging.standing(measures, shown, core)
            rates = junk_rates(web, junk * expit(-foreign), evidence.neighbours) if turn else 0.1
            logits = np.logaddexp(
                logit(rates) + by_rows(belonging.log_ratio, standing) + from_label, foreign
            )
            junk = np.where(web.is_answered, is_dropped, expit(logits))
            core = (1 - junk) * web.counts * belonging.core_weights(measures, standing)

    if len(answered := np.flatnonzero(web.is_answered)):
        logits = taught_logits(logits, space, answered, is_dropped[answered])
        junk = np.where(web.is_answered, is_dropped, expit(logits))
    judged = web.is_answered | (evidence.is_anchored | (sizes >= _FEWEST_FILES))[web.labels]
    shares = by_rows(_tempered, shares) * (1 - junk)[:, None].astype(np.float32)
    shares[~judged] = (1 - slips.FIRST_RATE) * as_given
    company = evidence.neighbours.among(web.labels).average(junk, 0 * junk)
    return Beliefs(
        candidates=candidates,
        shares=shares,
        judged=judged,
        typical=np.nan_to_num(standing).min(axis=1) > _TYPICAL,
        off_topic=(junk > 0.5) & (company > 0.6),
    )


def _chances(weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[S], [N, k, S] -> [N, k]."""
    return softmax(np.einsum("nks,s->nk", scores, weights), axis=1)


def _posterior(
    chances: np.ndarray, filing: np.ndarray, candidates: np.ndarray, answers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bayes's rule: P(class | label) [N, k] and P(label) [N], from P(class), P(label | class)."""
    joint = chances * filing
    of_label = np.einsum("nk->n", joint)
    return _obeying(joint / of_label[:, None], candidates, answers), of_label


def _tempered(shares: np.ndarray) -> np.ndarray:
    """[N, k]: the log odds of the given label over T. The others keep their proportions."""
    rest = shares[:, 1:].sum(axis=1, keepdims=True)
    own, others = shares[:, :1] ** (1 / _TEMPERATURE), rest ** (1 / _TEMPERATURE)
    return np.hstack([own, others * (shares[:, 1:] / (rest + 1e-30))]) / (own + others)


def _obeying(shares: np.ndarray, candidates: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return np.where(answers[:, None] >= 0, candidates == answers[:, None], shares)


def junk_rates(web: Rows, junk: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """[N]: the mean of the share of junk in a file's folder, and that among its neighbours."""
    overall = (junk @ web.counts + 0.5) / (web.counts.sum() + 5)
    found, sizes = (np.bincount(web.labels, web.counts * x, web.classes) for x in (junk, 1.0))
    in_folder = ((found + _FOLDER_PRIOR * overall) / (sizes + _FOLDER_PRIOR))[web.labels]
    return (in_folder + neighbours.average(junk, in_folder)) / 2
