"""Each equation of docs/reference/recipe.md beside a plain, slow version of it.

Equations 19 and 22 to 25 are in `test_head`.
"""

import dataclasses

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.stats
from scipy.special import expit, logit, softmax
from sklearn.linear_model import Ridge
from sklearn.metrics import balanced_accuracy_score

from fopro_jax.data.roster import OUTLIER, Reason
from fopro_jax.intervals import wilson
from fopro_jax.recipe import constants as k
from fopro_jax.recipe import junk, label_noise
from fopro_jax.recipe.by_class import ranks_in_class, streamed_sums
from fopro_jax.recipe.classifier import domain_shift, length_factors, with_photos
from fopro_jax.recipe.cross_validation import held_out, near_copies
from fopro_jax.recipe.estimate import balanced_accuracy
from fopro_jax.recipe.evidence import folder_scores, gather_evidence
from fopro_jax.recipe.fitting import fit_web, is_gain
from fopro_jax.recipe.judging import Beliefs, decide
from fopro_jax.recipe.names import usable_names
from fopro_jax.recipe.regression import fit_regression, update
from fopro_jax.recipe.rows import Photos
from fopro_jax.studies.truth import calibration_error
from tests.recipe.world import World, fit, unit


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def close(found, expected, tolerance=1e-4):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


class TestTheRegression:
    """On lopsided folders and two encoders, one of which varies far less."""

    def setup_method(self):
        self.world = world = World(3, width=12)
        self.labels = labels = np.repeat([0, 1, 2], [25, 10, 5])
        self.x = world.web(labels) * np.repeat(np.float32([1, 0.3]), [8, 4])
        self.web = dataclasses.replace(world.rows(self.x, labels), widths=(8, 4))
        self.regression = fit_regression(self.web, self.x[:0])

        self.weights = 1 / (np.bincount(labels)[labels] + k.FEW)
        self.weights /= self.weights.sum()
        centred = self.x - self.weights @ self.x
        parts = np.split(centred, [8], axis=1)
        self.scaled = np.hstack(
            [part / np.sqrt(2 * (np.sum(self.weights @ part**2) + 1e-4)) for part in parts]
        )
        self.z = centred @ self.regression.projection
        self.candidates = (labels[:, None] + np.arange(3)) % 3
        self.shares = world.rng.dirichlet([4, 1, 1], 40).astype(np.float32)
        self.targets = np.einsum("nk,nkc->nc", self.shares, np.eye(3)[self.candidates])

    def left_out(self, targets):
        """The centre and the targets' mean stay those of all files."""
        targets, found = targets - self.weights @ targets, []
        for i, is_out in enumerate(np.eye(40, dtype=bool)):
            ridge = Ridge(k.RIDGE / 12, fit_intercept=False)
            ridge.fit(self.scaled[~is_out], targets[~is_out], self.weights[~is_out])
            found.append(ridge.predict(self.scaled[[i]])[0])
        return np.array(found)

    def test_1_whitening_inverts_the_covariance_and_its_ridge(self):
        covariance = np.cov(self.scaled.T, aweights=self.weights, ddof=0)
        inverse = np.linalg.inv(covariance + k.RIDGE / 12 * np.eye(12))
        close(self.z @ self.z.T, self.scaled @ inverse @ self.scaled.T)
        close(self.regression.squares, np.sum(self.z**2, axis=1))
        assert not np.tril(self.regression.projection, -1).any()

    def test_2_is_scikit_learns_ridge(self):
        weights, means = self.regression.solve(self.candidates, self.shares, 3)
        ridge = Ridge(k.RIDGE / 12).fit(self.scaled, self.targets, self.weights)
        close(self.z @ weights + means, ridge.predict(self.scaled))

    def test_2_held_out_is_a_fit_without_the_file(self):
        solution = self.regression.solve(self.candidates, self.shares, 3)
        expected = np.take_along_axis(self.left_out(self.targets), self.candidates, axis=1)
        close(self.regression.held_out(solution, self.candidates, self.shares), expected)

    @pytest.mark.parametrize("count", [5, 30])
    def test_3_is_a_fit_with_the_rows_added(self, count):
        rng, old = self.world.rng, self.targets - self.weights @ self.targets
        mix = rng.normal(size=(count, 40)) / 6
        targets, weights = rng.normal(size=(count, 3)), rng.random(count)
        before, points = self.regression.solve(self.candidates, self.shares, 3)[0], mix @ self.z
        after = before + update(points, targets - points @ before, weights)
        ridge = Ridge(k.RIDGE / 12, fit_intercept=False).fit(
            np.vstack([self.scaled, mix @ self.scaled]),
            np.vstack([old, targets]),
            np.concatenate([self.weights, weights]),
        )
        close(self.z @ after, ridge.predict(self.scaled))

    def test_5_folder_scores_are_standardised_held_out_cosines(self):
        columns = self.z.T @ (self.weights[:, None] * self.targets)
        squares = np.sum(self.z**2, axis=1)
        lengths = np.sqrt(squares / (1 - self.weights * squares))
        cosines = self.left_out(self.targets) / np.outer(lengths, np.linalg.norm(columns, axis=0))
        expected = np.take_along_axis(scipy.stats.zscore(cosines, None), self.candidates, axis=1)
        close(folder_scores(self.regression, self.web, self.candidates, self.shares), expected)

    def test_5_and_11_what_the_texts_and_the_photos_say(self):
        names, unwanted = 10 * self.world.directions(3), self.world.directions(2)
        photos = Photos.trusted(self.world.photos(np.array([0, 0, 1])), [0, 0, 1])
        found = gather_evidence(self.regression, self.web, photos, names, unwanted)
        assert np.array_equal(found.candidates[:, 0], self.labels)

        def listed(table):
            return np.take_along_axis(table, found.candidates, axis=1)

        logits = self.x @ names.T
        close(found.name_logits, listed(logits))
        close(found.name_leads, listed(logits - logits @ (1 - np.eye(3)) / 2))
        close(found.name_scores, listed(scipy.stats.zscore(logits - self.weights @ logits, None)))
        means = [unit(photos.features[:2].mean(axis=0)), photos.features[2], np.full(12, np.nan)]
        close(found.likeness, listed(self.x @ np.transpose(means)))
        close(found.unwanted_logits, self.x @ unwanted.T)

    def test_13_the_share_of_junk_nearby_leaves_the_file_out(self):
        values = self.world.rng.random(40)
        close(self.regression.smooth(values), self.left_out(values) + self.weights @ values)

    def test_16_targets_are_a_third_the_label_and_junk_is_a_column(self):
        is_junk = self.world.rng.random(40).astype(np.float32) / 5
        shares = self.shares * (1 - is_junk)[:, None]
        beliefs = Beliefs(self.candidates, shares, is_junk, is_junk, is_junk >= 0)
        web = fit_web(self.regression, self.web, beliefs, np.zeros((3, 12), np.float32)).web
        blend = (2 * self.targets + np.eye(3)[self.labels]) / 3 * (1 - is_junk)[:, None]
        ridge = Ridge(k.RIDGE / 12).fit(self.scaled, np.c_[blend, is_junk], self.weights)
        close(self.z @ web.weights + web.targets, ridge.predict(self.scaled))

    def test_18_photos_are_more_rows_once_they_are_shifted(self):
        names, labels = np.zeros((3, 12), np.float32), np.array([0, 1, 1, 2, 3])
        beliefs = Beliefs.settled(self.labels, self.labels)
        web = fit_web(self.regression, self.web, beliefs, names).web._replace(equalises=False)
        photos = Photos.trusted(self.x[[0, 25, 26, 39, 1]] + 0.3, labels)
        origin = web.centre + domain_shift(web, photos)
        scales = self.scaled[0] / (self.x[0] - web.centre)
        points = (photos.features - origin) * scales
        ridge = Ridge(k.RIDGE / 12, fit_intercept=False).fit(
            np.vstack([self.scaled, points]),
            np.eye(4)[np.r_[self.labels, labels]] - web.targets,
            np.r_[self.weights, np.full(5, 0.6 / 3)],
        )
        found = (photos.features - origin) @ with_photos(web, photos, 0.6, origin)
        close(found, ridge.predict(points))


@pytest.mark.parametrize(
    ("logits", "used"),
    [
        ([[0, -5, -5], [-5, 0, -5], [-5, -5, 0]], [0, 1, 2]),
        ([[-7.4, -20, -20], [-20, -7.6, -20], [-20, -20, 0]], [0, 2]),
        ([[0, 0.7, -5], [0.7, 0, -5], [-5, -5, 0]], [2]),
        ([[0, 0.5, -5], [0.5, 0, -5], [-5, -5, 0]], [0, 1, 2]),
        ([[0, 3, -5], [-3, 0, -5], [-5, -5, 0]], [0, 1, 2]),
    ],
)
def test_4_a_name_is_unused_if_it_fits_poorly_or_better_when_swapped(logits, used):
    """Three files in eight have these logits, and the others fit nothing."""
    world = World(3, width=3)
    labels = world.each(8)
    features = np.float32(logits)[labels] - 30 * (np.arange(24) % 8 > 2)[:, None]
    names = usable_names(world.rows(features + 4, labels), np.eye(3, dtype=np.float32), -4)
    assert np.flatnonzero(names.any(axis=1)).tolist() == used


def test_5_a_missing_source_is_the_mean_of_the_others():
    sources = np.array([[[1, np.nan, np.nan]], [[2, 4, np.nan]], [[6, 8, np.nan]]])
    found = label_noise.stack_sources(*sources, np.full((1, 3), np.nan))
    close(found, [[[1, 2, 6], [6, 4, 8], [0, 0, 0]]])


def noisy_labels(rng, count, weights):
    scores = rng.normal(size=(count, 4, 2)).astype(np.float32)
    shown = np.argmax(scores @ weights + rng.gumbel(size=(count, 4)), axis=1)
    labels = np.where(rng.random(count) < 0.2, (shown + rng.integers(1, 4, count)) % 4, shown)
    return scores, label_noise.uniform_noise(labels[:, None] == np.arange(4), 0.2, 4)


def test_6_the_weights_are_those_that_a_search_without_gradients_finds(rng):
    (scores, likelihoods), counts = noisy_labels(rng, 100, [2, 0.5]), rng.random(100)

    def loss(logs):
        evidence = np.sum(softmax(scores @ np.exp(logs), axis=1) * likelihoods, axis=1)
        prior = scipy.stats.norm.logpdf(logs, np.log([1, 2]), k.WEIGHT_SPREAD)
        return -counts @ np.log(evidence) - prior.sum()

    expected = np.exp(scipy.optimize.minimize(loss, [0, 0], method="Nelder-Mead").x)
    close(label_noise.fit_weights(scores, likelihoods, counts, np.array([1, 2])), expected, 0.01)


def test_6_many_files_give_the_weights_that_drew_their_labels(rng):
    found = label_noise.fit_weights(*noisy_labels(rng, 8000, [2, 0.5]), np.ones(8000), np.ones(2))
    np.testing.assert_allclose(found, [2, 0.5], rtol=0.15)


@pytest.mark.parametrize("own", [1, 60])
def test_7_transitions_come_from_the_other_files(rng, own):
    labels, shares = rng.integers(0, 4, 30), rng.dirichlet([own, 1, 1, 1], 30)
    candidates = (labels[:, None] + np.arange(4)) % 4
    rate = min(k.NOISE, 2 * (shares[:, 1:].sum() + k.FEW * k.NOISE) / (30 + k.FEW))
    assert (rate == k.NOISE) == (own == 1)
    found = label_noise.transitions(candidates, shares, 4)
    for i in range(30):
        counts = np.full((4, 4), k.PAIR_COUNT)
        for other in np.delete(np.arange(30), i):
            counts[candidates[other], labels[other]] += shares[other]
        np.fill_diagonal(counts, 0)
        table = (1 - rate) * np.eye(4) + rate * counts / counts.sum(axis=1, keepdims=True)
        close(found[i], table[candidates[i], labels[i]])


def test_8_levels_are_shrunk_and_the_deviation_is_pooled(rng):
    shown, weights = np.repeat([0, 1, 2], [2000, 2000, 3]), rng.random(4003)
    values = rng.normal(3.0 * shown, 0.7)
    means, deviation = junk.moments(
        np.append(values, np.nan), np.append(shown, 3), np.append(weights, 1), 4
    )
    common = np.average(values, weights=weights)
    for label in range(4):
        own = shown == label
        close(means[label], np.average([*values[own], common], weights=[*weights[own], k.FEW]))
    assert deviation == pytest.approx(0.7, abs=0.03)


def test_9_photos_move_the_fit_up_to_half_way(rng):
    logits, likeness = rng.normal(5, 2, 50), rng.normal(0.5, 0.1, 50)
    scaled = logits.mean() + logits.std() * scipy.stats.zscore(likeness)
    for photos, share in {0: 0, 1: 1 / 3, 10**6: 1 / 2}.items():
        found = junk.blend_fit(logits, likeness, np.zeros(50, int), np.ones(50), np.array([photos]))
        close(found, (1 - share) * logits + share * scaled)


def test_10_core_weights_follow_the_lowest_test(rng):
    tests = rng.normal(size=(2, 30))
    expected = scipy.stats.norm.pdf(np.minimum(tests.min(axis=0), 0)) / scipy.stats.norm.pdf(0)
    close(junk.core_weights(np.vstack([tests, np.full(30, np.nan)])), expected)


def test_10_without_photos_the_deviation_is_that_of_the_files(rng):
    values, none = rng.normal(size=100_000), np.zeros(0, int)
    files = junk.moments(4 * values, np.zeros(100_000, int), junk.core_weights(values[None]), 1)
    assert junk.right_fit(files, 1.0 * none, none).deviation == pytest.approx(4, abs=0.04)


def test_10_photos_shift_the_level_and_widen_it_only_by_falling_short_of_their_class():
    files, labels = junk.Moments(np.array([1.0, 2.0]), 0.1), np.array([0, 0, 1, 1])
    for gaps, squares in ([-9, -9, 9, 1], 0), ([-2, -18, 9, -7], 8**2 + 7**2):
        found = junk.right_fit(files, files.means[labels] + gaps, labels)
        shift = sum(gaps) / (4 + k.MANY)
        rise = (sum(gaps[2:]) - 2 * shift) / (2 + k.FEW)  # The first class's photos fit worse.
        close(found.means, files.means + shift + [0, rise])
        close(found.deviation, max(k.NAME_DEVIATION, np.sqrt(2 * squares / (4 + k.MANY))))


def test_11_names_are_as_reliable_as_they_lead():
    half = k.NEAREST_JUNK * k.NAME_DEVIATION
    for lead, expected in {-1: 0, half: 0.5, 3 * half: 0.9, np.nan: 1}.items():
        leads = np.array([lead - 3, lead + 1, np.nan])
        close(junk.name_reliability(leads, np.array([1, 3, 1])), expected)


def test_12_is_a_ratio_of_densities():
    """Junk is a standard normal about a shortfall that is uniform."""
    scores, span = np.array([-5.0, -2.5, 0, 2]), (-k.FARTHEST_JUNK, -k.NEAREST_JUNK)
    density = scipy.integrate.quad_vec(lambda x: scipy.stats.norm.pdf(scores, x), *span)[0]
    ratios = density / np.ptp(span) / scipy.stats.t.pdf(scores, k.TAILS)
    tests = np.array([scores, [np.nan, scores[1], np.nan, np.nan], [np.nan] * 4])
    close(junk.log_ratio(tests), np.log([ratios.mean(), ratios[1], 1]))


@pytest.mark.parametrize(("count", "odds"), [(0, 0), (1, -1), (40, 0), (40, -2)])
def test_14_the_offset_is_the_likeliest(rng, count, odds):
    log_odds, is_dropped = rng.normal(odds, 1, count), rng.random(count) < 0.6

    def loss(offset):
        chances = k.ALPHA + (1 - 2 * k.ALPHA) * expit(log_odds + offset)
        answers = scipy.stats.bernoulli.logpmf(is_dropped, chances)
        return -answers.sum() - scipy.stats.norm.logpdf(offset, 0, k.NEAREST_JUNK)

    rarer = min(is_dropped.sum(), count - is_dropped.sum())
    expected = scipy.optimize.minimize_scalar(loss).x * rarer / (rarer + k.FEW)
    close(junk.answered_offset(log_odds, is_dropped), expected, 0.02)


def test_15_tempering_divides_the_log_odds_of_the_label_alone(rng):
    shares = rng.dirichlet(np.ones(4), 20).astype(np.float32)
    tempered = label_noise.tempered(shares)
    close(logit(tempered[:, 0]), logit(shares[:, 0]) / k.TEMPERATURE)
    close(tempered.sum(axis=1), 1)
    close(tempered[:, 1] / tempered[:, 2], shares[:, 1] / shares[:, 2])


@pytest.mark.parametrize(
    ("shares", "nearby", "label", "reason"),
    [
        ([0.5, 0.1], 1, 7, Reason.NONE),
        ([0.05, 0.91], 0, 3, Reason.UNSURE),
        ([0.1, 0.89], 0, OUTLIER, Reason.UNSURE),
        ([0.45, 0], 0.4, OUTLIER, Reason.NONE),
        ([0.45, 0], 0.6, OUTLIER, Reason.OFF_TOPIC),
    ],
)
def test_15_verdicts(shares, nearby, label, reason):
    fields = [7, 3], shares, 1 - sum(shares), nearby, True
    found = decide(Beliefs(*(np.array([field] * int(k.FEW)) for field in fields)))
    assert (found.labels[0], found.scores[0], found.reasons[0]) == (label, shares[0], reason)


def test_16_chosen_columns_come_to_their_mean_length():
    weights = np.diag([1.0, 3, 7, 9])
    close(weights * length_factors(weights, np.array([True, True, False])), np.diag([2, 2, 7, 9]))


def test_16_and_18_a_gain_is_significant_by_mcnemars_test():
    for wins, losses in np.ndindex(25, 8):
        chi_square = (wins - losses) ** 2 / max(wins + losses, 1)
        expected = wins > losses and scipy.stats.chi2.sf(chi_square, 1) / 2 < k.ALPHA
        assert is_gain(np.repeat([1.0, -1, 0], [wins, losses, 5])) == expected


def test_17_the_shift_counts_classes_alike_and_is_shrunk_to_nothing_if_it_is_chance():
    world = World(4, gap=0)
    web, labels = fit(world.scrape(100)).statistics.web, np.repeat(np.arange(4), [1, 2, 3, 6])
    offsets = world.directions(4)
    found = domain_shift(web, Photos.trusted(web.means[labels] + offsets[labels], labels))
    mean, variance = offsets.mean(axis=0), web.square * (1 + 1 / 2 + 1 / 3 + 1 / 6)
    close(found, mean * (1 - variance / 16 / np.sum((mean @ web.projection) ** 2)))
    by_chance = domain_shift(web, Photos.trusted(world.photos(labels), labels))
    assert np.linalg.norm(by_chance) < np.linalg.norm(found) / 5


def test_20_near_copies_are_chains_within_a_class():
    places = np.float32([0, 6, 12, 40, 0, 40])
    labels = np.array([0, 0, 0, 0, 1, 1])
    features = np.column_stack([places, 10 * labels]).astype(np.float32)
    assert near_copies(Photos.trusted(features, labels)).tolist() == [0, 0, 0, 1, 2, 3]


def test_20_a_held_out_score_knows_nothing_of_its_folds_labels():
    world = World(4)
    known = fit(world.scrape(shots=4), world.names()).statistics
    photos, folds = known.photos, np.arange(16) % 4
    moved = photos._replace(labels=np.where(folds == 0, 0, photos.labels))
    before, after = (held_out(known, one, folds)[0] for one in (photos, moved))
    close(before[folds == 0], after[folds == 0])
    assert np.abs(before - after)[folds != 0].max() > 0.01


def test_21_balanced_accuracy_is_scikit_learns(rng):
    labels, hits = np.repeat([0, 1, 2], [4, 10, 40]), rng.random(54) < 0.7
    expected = balanced_accuracy_score(labels, np.where(hits, labels, (labels + 1) % 3))
    worth = 3 * scipy.stats.hmean([4, 10, 40])
    close(balanced_accuracy(hits, labels, np.ones(54)), [expected, worth])


def test_21_wilsons_interval_is_scipys(rng):
    count = int(rng.integers(2, 200))
    for right in (0, count // 3, count):
        expected = scipy.stats.binomtest(right, count).proportion_ci(method="wilson")
        close(wilson(right / count, count), expected)


def test_ranks_in_a_class(rng):
    values, labels = rng.random(50), rng.integers(0, 4, 50)
    expected = [np.sum(values[labels == c] < x) for x, c in zip(values, labels, strict=True)]
    assert ranks_in_class(values, labels).tolist() == expected


def test_calibration_error_is_the_gap_between_scores_and_outcomes(rng):
    scores = rng.uniform(0.2, 1, 50_000)
    assert calibration_error(scores, rng.random(50_000) < scores) < 0.01
    close(calibration_error(scores, rng.random(50_000) < scores - 0.2), 0.2, 0.01)


def test_11a_robust_scores_are_standard_though_one_class_is_mostly_far_off():
    shown = np.repeat(np.arange(5), 20_000)
    values = np.random.default_rng(0).standard_t(k.TAILS, len(shown))
    spoilt = 3 * (values - 20 * (np.arange(len(shown)) < 15_000)) + 7
    close(junk.robust_scores(spoilt, shown, shown >= 0)[-9:], values[-9:], 0.05)


def test_11a_a_file_is_foreign_only_if_it_is_unlike_both_the_photos_and_the_other_classes():
    likeness, to_others = np.full((2, 40), 0.8)
    likeness[-2:], to_others[-3::2] = 0.3, 0.4
    gaps = junk.foreign_gaps(likeness, to_others, np.zeros(40, int), np.ones(40, bool))
    close(gaps[-3:], [0, 0, -0.4])


def test_streamed_sums_take_negative_weights():
    rng = np.random.default_rng(0)
    features, weights = rng.normal(size=(50, 6)).astype("f"), rng.normal(size=50)
    close(streamed_sums(features, np.zeros(50, int), weights, 1)[0], weights @ features)
