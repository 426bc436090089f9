import dataclasses

import numpy as np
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
