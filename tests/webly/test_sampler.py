import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fopro_jax.data.roster import Roster
from fopro_jax.webly.sampler import Sampler


@settings(derandomize=True, deadline=None)
@given(
    web=st.integers(1, 60),
    batch=st.integers(2, 40),
    share=st.floats(0.01, 1),
    seed=st.integers(0, 9),
)
def test_each_batch_has_its_quota_and_each_pass_has_every_web_image_once(web, batch, share, seed):
    roster = Roster.create(np.arange(web) % 2, np.array([0, 0, 0, 1]), 2)
    sampler = Sampler(roster, batch, share, seed)
    batches = np.stack([sampler.rows(step) for step in range(2 * web + 6)])
    quotas = roster.trusted[batches].sum(axis=1)
    assert set(quotas) == {min(max(1, round(share * batch)), batch - 1)}
    drawn = batches[~roster.trusted[batches]]
    assert sorted(drawn[:web]) == sorted(drawn[web : 2 * web]) == list(range(web))
    shot_labels = roster.labels[batches[roster.trusted[batches]]]
    assert shot_labels[:6].sum() == 3  # One shot comes up as often as the other class's three.
    assert np.array_equal(Sampler(roster, batch, share, seed).rows(3), batches[3])


def test_without_a_quota_a_shot_is_one_more_image_and_excluded_rows_never_come():
    roster = Roster.create(np.zeros(9), np.ones(2), 2)
    roster = dataclasses.replace(roster, included=np.arange(11) != 4)
    sampler = Sampler(roster, 5, 0.0, 0)
    assert sorted([*sampler.rows(0), *sampler.rows(1)]) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 10]


@pytest.mark.parametrize("shot_share", [0, 0.25])
def test_an_epoch_repeats_its_own_share_of_each_class_and_every_shot(shot_share):
    roster = Roster.create(np.repeat([0, 1, 2, 3], [83, 40, 9, 3]), np.arange(4), 4)
    roster.included[0] = False

    def sampler():
        return Sampler(roster, 8, shot_share, 0, epoch_share=0.25, epoch_steps=17)

    epochs = np.stack([*map(sampler().rows, range(17 * 40))]).reshape(40, -1)
    for rows in epochs:
        web, repeats = np.unique(rows[~roster.trusted[rows]], return_counts=True)
        assert np.bincount(roster.labels[web]).tolist() == [20, 10, 4, 3]
        assert np.ptp(repeats) <= 1
        assert np.bincount(rows)[-4:].min() >= 3
    assert set(epochs.ravel()) == set(range(1, len(roster)))
    assert np.array_equal(sampler().rows(17 * 5), epochs[5, :8])


def test_whole_epochs_draw_the_batches_that_stored_runs_resume_with():
    roster = Roster.create(np.arange(9) % 2, np.array([0, 0, 1]), 2)
    sampler = Sampler(roster, 4, 0.25, 3, epoch_share=1.0, epoch_steps=3)
    assert [sampler.rows(step).tolist() for step in (0, 7)] == [[7, 0, 2, 9], [3, 7, 5, 11]]
