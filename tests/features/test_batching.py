import numpy as np
import pytest

from fopro_jax.features.batching import Item, fill_gaps


@pytest.mark.parametrize("seed", range(10))
def test_every_gap_is_filled_once_and_order_is_kept(seed):
    rng = np.random.default_rng(seed)
    size, threads, count = rng.integers(1, 9), rng.integers(1, 5), rng.integers(3000)
    views = np.arange(2 * count).reshape(count, 2, 1)
    is_gap = rng.random((count, 2)) < rng.choice([0.001, 0.5, 1])
    items = (
        Item(
            outputs=[None if gap else -view for view, gap in zip(own, gaps, strict=True)],
            pixels={place: own[place] for place in np.flatnonzero(gaps)},
            keys=[view.tobytes() for view in own],
        )
        for own, gaps in zip(views, is_gap, strict=True)
    )
    sizes, kept = [], []

    def encode(views):
        sizes.append(len(views))
        return -np.stack(views)

    filled = fill_gaps(items, encode, lambda *pair: kept.append(pair), size=size, threads=threads)
    np.testing.assert_array_equal([item.outputs for item in filled], -views)
    assert kept == [(view.tobytes(), (-view).tobytes()) for view in views[is_gap]]
    assert sum(sizes) == is_gap.sum() and max(sizes, default=0) <= size


def test_a_failed_call_reaches_the_caller():
    def encode(views):
        raise MemoryError

    with pytest.raises(MemoryError):
        list(fill_gaps([Item([None], {0: np.zeros(1)})], encode, print, size=4, threads=2))
