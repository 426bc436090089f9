"""Judges web files: one mixture model, fitted by expectation maximisation.

A file shows one of the classes or none. If it shows one, the names, the trusted photos and the
other web files say which, and it may have slipped into another folder. If it shows none, it falls
short of the files that do. Shapes are as in `likeness`.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.recipe import belonging, slips
from fopro_jax.recipe.evidence import gather_evidence, pick
from fopro_jax.recipe.likeness import Neighbours
from fopro_jax.recipe.names import usable_names
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.teaching import taught_logits
from fopro_jax.recipe.weighing import fit_weights

_ROUNDS, _STEPS = 8, 3
_FEWEST_FILES = 4  # Fewer make no prototype worth judging by.
_FOLDER_PRIOR = 10  # The files by which a folder's own junk rate starts to outweigh that of all.
# Labels cannot tell sure sources and many slips from vague sources and few. This prior can.
_TOTAL_WEIGHT = 8.0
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


def judge_files(
    rows: Rows, names: np.ndarray | None = None, unwanted: np.ndarray | None = None
) -> Beliefs:
    """Beliefs about the web rows, in their order.

    Args:
        names: [C, D], whose products with features are cosines. Zero for a class with no name.
        unwanted: [U, D], the same for descriptions of what does not belong.
    """
    web, photos, names = rows.of(Role.WEB), rows.of(Role.TRUSTED), usable_names(rows, names)
    photos = photos.take(photos.counts & (photos.stated_labels != OUTLIER))
    evidence = gather_evidence(web, photos, names, names[:0] if unwanted is None else unwanted)
    candidates, is_dropped = evidence.candidates, web.answers == OUTLIER
    is_stated, as_given = candidates == web.answers[:, None], np.eye(1, candidates.shape[1])
    sizes = np.bincount(web.labels, web.counts, web.classes)
    by_chance = ((sizes + 1) / np.sum(sizes + 1))[web.labels]

    def obeying(shares: np.ndarray) -> np.ndarray:
        return np.where(web.answers[:, None] >= 0, is_stated, shares)

    # `shares` are of the classes, if the file shows one; `junk` is the chance that it does not.
    shares, junk = obeying(as_given), is_dropped * 1.0
    filing = slips.even_slips(slips.FIRST_RATE, web.classes)[candidates, web.labels[:, None]]
    for turn in range(_ROUNDS):
        counts = ((1 - junk) * web.counts)[:, None]
        scores, prototype_cosines = evidence.class_scores(shares * counts)
        fitted, sources = counts[:, 0] > 0.5, scores.shape[2]
        prior = np.full(sources, _TOTAL_WEIGHT / sources)
        weights = fit_weights(scores[fitted], filing[fitted], prior, spread=1.5)
        chances = softmax(scores @ weights, axis=1)
        for _ in range(_STEPS):
            joint = chances * filing
            shares = obeying(joint / joint.sum(axis=1, keepdims=True))
            filing = slips.fit_slips(candidates, shares * counts, web.classes)

        best = shares.argmax(axis=1)
        shown, measures = pick(candidates, best), evidence.measures(best, prototype_cosines)
        if turn < 2:  # Until then, the classes that files show are still changing.
            foreign = evidence.bad_query_logits(best, web, junk > 0.5)
            core = (
                belonging.first_core(measures, shown) * web.counts * ~is_dropped * expit(-foreign)
            )
        # Half of all junk goes with its folder, as leek soup does. The rest may be anywhere.
        from_label = np.log((chances[:, 0] + by_chance) / 2 / joint.sum(axis=1))
        for _ in range(_STEPS):
            standing = belonging.standing(measures, shown, core)
            rates = junk_rates(web, junk * expit(-foreign), evidence.neighbours) if turn else 0.1
            logits = np.logaddexp(
                logit(rates) + belonging.log_ratio(standing) + from_label, foreign
            )
            junk = np.where(web.is_answered, is_dropped, expit(logits))
            core = (1 - junk) * web.counts * belonging.core_weights(measures, standing)

    if len(answered := np.flatnonzero(web.is_answered)):
        logits = taught_logits(logits, evidence.directions, answered, is_dropped[answered])
        junk = np.where(web.is_answered, is_dropped, expit(logits))
    judged = web.is_answered | (evidence.is_anchored | (sizes >= _FEWEST_FILES))[web.labels]
    shares = np.where(
        judged[:, None], shares * (1 - junk)[:, None], (1 - slips.FIRST_RATE) * as_given
    )
    company = evidence.neighbours.among(web.labels).average(junk, 0 * junk)
    return Beliefs(
        candidates=candidates,
        shares=shares.astype(np.float32),
        judged=judged,
        typical=np.nan_to_num(standing).min(axis=1) > _TYPICAL,
        off_topic=(junk > 0.5) & (company > 0.6),
    )


def junk_rates(web: Rows, junk: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """[N]: the mean of the share of junk in a file's folder, and that among its neighbours."""
    overall = (junk @ web.counts + 0.5) / (web.counts.sum() + 5)
    found, sizes = (np.bincount(web.labels, web.counts * x, web.classes) for x in (junk, 1.0))
    in_folder = ((found + _FOLDER_PRIOR * overall) / (sizes + _FOLDER_PRIOR))[web.labels]
    return (in_folder + neighbours.average(junk, in_folder)) / 2
