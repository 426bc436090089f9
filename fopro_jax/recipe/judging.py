"""Judges web files: one mixture model, fitted by expectation maximisation.

A file shows one of the classes, or is junk. Shapes are as in `label_noise`.
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from scipy.special import expit, logit, softmax

from fopro_jax.data.roster import OUTLIER, Judgement, Reason
from fopro_jax.recipe import junk as junk_tests
from fopro_jax.recipe import label_noise
from fopro_jax.recipe.by_class import streamed_sums
from fopro_jax.recipe.constants import (
    ALPHA,
    FEW,
    IMAGE_WEIGHT,
    NAME_DEVIATION,
    NEAREST_JUNK,
    NOISE,
    PHOTO_WEIGHT,
    ROUNDS,
    STEPS,
)
from fopro_jax.recipe.evidence import Evidence, folder_scores, gather_evidence
from fopro_jax.recipe.regression import Regression, update
from fopro_jax.recipe.rows import Photos, Rows
from fopro_jax.recipe.streaming import by_rows, products, products_with, read, sample
from fopro_jax.vectors import is_nonzero, unit_rows

_MOST_ANSWERS = 4096


class Beliefs(NamedTuple):
    """About each web file."""

    candidates: np.ndarray  # int[N, k], its label and then its likeliest other classes.
    shares: np.ndarray  # [N, k], the probability that it shows each.
    junk: np.ndarray  # [N], the rest of 1.
    junk_nearby: np.ndarray  # [N], the share of junk among the files that resemble it.
    is_judged: np.ndarray  # bool[N]. Where false there was no evidence, and the shares are a guess.

    @classmethod
    def settled(cls, given: np.ndarray, labels: np.ndarray) -> "Beliefs":
        """That each file shows the class in `labels`, or none if that is OUTLIER."""
        is_junk, nothing = labels == OUTLIER, np.zeros(len(labels), np.float32)
        shares = np.column_stack([labels == given, (labels != given) & ~is_junk]).astype(np.float32)
        candidates = np.column_stack([given, np.maximum(labels, 0)])
        return cls(candidates, shares, nothing + is_junk, nothing, nothing == 0)


def judge_files(
    regression: Regression, web: Rows, photos: Photos, names: np.ndarray, unwanted: np.ndarray
) -> Beliefs:
    """Products with `names` [C, D] and `unwanted` [U, D] are in nats. An unusable name is zero."""
    evidence = gather_evidence(regression, web, photos, names, unwanted)
    candidates, answers, is_dropped = evidence.candidates, web.answers, web.answers == OUTLIER
    is_told, told = (answers >= 0)[:, None], candidates == answers[:, None]
    is_taught = is_dropped | (answers == web.labels)
    sizes = np.bincount(web.labels, web.counts, web.classes)
    by_chance = sizes[web.labels] / max(sizes.sum(), 1)

    # `shares` are of the classes, if the file shows one; `junk` is the chance that it does not.
    shares = np.zeros(candidates.shape, np.float32)
    shares[:, 0], core = 1, None
    likelihoods = label_noise.uniform_noise(shares > 0, NOISE, web.classes)
    junk, nearby = np.zeros((2, len(web)), np.float32)
    foreign = np.full(len(web), np.nan)
    as_given = latest = folder_scores(regression, web, candidates, shares)
    for turn in range(ROUNDS):
        counts = web.counts * (1 - junk)
        if turn:
            latest = folder_scores(regression, web, candidates, shares * (1 - junk)[:, None])
        scores = label_noise.stack_sources(evidence.name_scores, as_given, latest)
        weights = np.full(scores.shape[2], IMAGE_WEIGHT / scores.shape[2])
        if not web.has_trained.any():  # Labels that an encoder has learnt would vouch for it.
            among = label_noise.among_candidates(likelihoods, web.classes)
            weights = label_noise.fit_weights(scores, among, counts, weights)
        chances = softmax(scores @ weights.astype(np.float32), axis=1)
        for _ in range(STEPS):
            of_label = np.einsum("nk,nk->n", chances, likelihoods)
            shares = np.where(is_told, told, chances * likelihoods / of_label[:, None])
            likelihoods = label_noise.transitions(candidates, shares * counts[:, None], web.classes)

        # Eq 13. Half of all junk goes with its folder, as leek soup does. The rest is anywhere.
        from_label = np.log((chances[:, 0] + by_chance) / 2 / of_label + 1e-30)
        if turn == 1:
            foreign = _foreign(regression, evidence, web, shares, web.counts & (junk < 0.5))
        for _ in range(STEPS):
            tests, core = _test(
                regression, evidence, web, photos, names, shares, latest, junk, core
            )
            tests[:, 1] = np.fmin(tests[:, 1], foreign)
            log_odds = (
                logit((NOISE + nearby) / 2) + by_rows(junk_tests.log_ratio, tests) + from_label
            )
            log_odds += junk_tests.answered_offset(log_odds[is_taught], is_dropped[is_taught])
            log_odds[web.in_scene] = -np.inf
            junk = np.where(web.is_answered, is_dropped, expit(log_odds)).astype(np.float32)
            nearby = np.clip(regression.smooth(junk), 0, 1)

    junk = _taught(regression, web, junk, junk - expit(log_odds))
    shares = np.where(is_told, told, label_noise.tempered(shares))
    is_anchored = is_nonzero(names) | np.isin(np.arange(web.classes), photos.labels)
    is_judged = web.is_answered | (is_anchored | (sizes >= FEW))[web.labels]
    shares[~is_judged], junk[~is_judged] = np.eye(1, candidates.shape[1]), NOISE / 2
    return Beliefs(candidates, shares * (1 - junk)[:, None], junk, nearby, is_judged)


def decide(beliefs: Beliefs) -> Judgement:
    """Eq 15: keep a file that is likelier right than not, relabel when sure, and otherwise drop."""
    candidates, shares = beliefs.candidates, beliefs.shares
    best, own, highest = shares.argmax(axis=1), shares[:, 0], shares.max(axis=1)
    likeliest = candidates[np.arange(len(best)), best]
    labels = np.select(
        [own >= 0.5, highest > 1 - 2 * ALPHA], [candidates[:, 0], likeliest], OUTLIER
    )
    is_grouped = np.minimum(beliefs.junk, beliefs.junk_nearby) > 0.5
    reasons = np.select(
        [
            ~beliefs.is_judged,
            is_grouped & (np.bincount(candidates[:, 0], is_grouped)[candidates[:, 0]] >= FEW),
            (best > 0) & (highest > beliefs.junk),
        ],
        [Reason.NOT_JUDGED, Reason.OFF_TOPIC, Reason.UNSURE],
        Reason.NONE,
    )
    return Judgement(labels, own, likeliest, reasons, np.ones(len(own), bool))


def _test(
    regression: Regression,
    evidence: Evidence,
    web: Rows,
    photos: Photos,
    names: np.ndarray,
    shares: np.ndarray,
    folder_scores: np.ndarray,
    junk: np.ndarray,
    core: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Eq 11: each file's tests [N, V] as its likeliest class, and Eq 10's next `core` weights."""
    at, classes = (np.arange(len(web)), shares.argmax(axis=1)), web.classes
    shown, logits, likeness = (
        evidence.candidates[at],
        evidence.name_logits[at],
        evidence.likeness[at],
    )
    members = web.counts * shares[at]
    right, photo_counts = members * (1 - junk), np.bincount(photos.labels, minlength=classes)
    fit = junk_tests.blend_fit(logits, likeness, shown, members, photo_counts)
    if core is None:  # The better half of each class.
        core = np.nan_to_num(fit) >= scipy.ndimage.median(np.nan_to_num(fit), shown, shown)

    def levels(values: np.ndarray) -> junk_tests.Moments:
        return junk_tests.levels(values, shown, right * core, classes)

    def above(values: np.ndarray, level: junk_tests.Moments) -> np.ndarray:
        return (values - level.means[shown]) / NAME_DEVIATION

    has_files = np.isin(photos.labels, web.labels)  # Other photos say nothing of the folders.
    named = photos.take(is_nonzero(names)[photos.labels] & has_files)
    best_files = levels(fit)
    means, deviation = junk_tests.right_fit(
        best_files,
        np.einsum("sd,sd->s", named.features, names[named.labels]),
        named.labels,
    )
    reliability = junk_tests.name_reliability(evidence.name_leads[at], right)
    by_name = reliability * (fit - means[shown]) / deviation
    # Junk comes in kinds. So do right files, and only photos show how well those may fit a name.
    if count := len(named.labels):
        by_kind = regression.smooth(np.nan_to_num(by_name))
        by_name += count / (count + FEW) * np.minimum(by_kind - by_name, 0)
    by_photos = junk_tests.standard_scores(likeness, shown, right, classes)
    typical = folder_scores[at] if shares.shape[1] > 1 else _likeness_to_others(web, right)
    by_folder = junk_tests.standard_scores(typical, shown, right, classes)
    leads = ((np.nan_to_num(logits) - x) / 2**0.5 for x in evidence.unwanted_logits.T)
    by_texts = [above(lead, levels(lead)) for lead in leads]
    tests = np.column_stack([np.where(np.isnan(fit), by_photos, by_name), by_folder, *by_texts])
    return tests, junk_tests.core_weights(np.array([above(fit, best_files), *by_texts]))


def _foreign(
    regression: Regression, evidence: Evidence, web: Rows, shares: np.ndarray, is_right: np.ndarray
) -> np.ndarray:
    """Eq 11a: [N], in the classes whose folders hold more foreign files than chance; else NaN."""
    at = np.arange(len(web)), shares.argmax(axis=1)
    shown, likeness = evidence.candidates[at], evidence.likeness[at]
    if not (is_tested := is_right & ~np.isnan(likeness)).any():
        return np.full(len(web), np.nan)
    sums = streamed_sums(web.features, shown, is_right, web.classes)
    to_others = products(web.features, unit_rows(sums.sum(axis=0) - sums), shown[:, None])[:, 0]
    gaps = junk_tests.foreign_gaps(likeness, to_others, shown, is_right)
    # Only what similar files share counts, or any odd picture would be foreign.
    scores = junk_tests.robust_scores(gaps, shown, is_tested)
    scores = np.maximum(scores, regression.smooth(np.nan_to_num(scores)))
    is_short = (scores < -NEAREST_JUNK) & (shown == web.labels)
    is_many = np.bincount(shown, is_short) >= FEW + 2 * ALPHA * np.bincount(shown)
    return np.where(is_many[shown], scores, np.nan)


def _likeness_to_others(web: Rows, weights: np.ndarray) -> np.ndarray:
    """[N]: the product with the other files' mean. One class leaves nothing to regress on."""
    total = streamed_sums(web.features, 0 * web.labels, weights, 1)[0]
    own = weights * len(web.widths)  # Each encoder's features have length 1.
    return (products_with(web.features, total) - own) / (weights.sum() - weights + 1e-9)


def _taught(
    regression: Regression, web: Rows, junk: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Eq 14: `junk` [N], once the answered files' `residuals` have passed to similar files."""
    if not len(rows := sample(np.flatnonzero(web.is_answered & web.teaches), _MOST_ANSWERS)):
        return junk
    points = (read(web.features, rows) - regression.centre) @ regression.projection
    weights = np.full(len(rows), PHOTO_WEIGHT / web.classes)
    vector = regression.projection @ update(points, residuals[rows, None], weights)[:, 0]
    change = products_with(web.features, vector) - regression.centre @ vector
    return np.where(web.is_answered, junk, np.clip(junk + change, 0, 1))
