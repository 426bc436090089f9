"""Which rows of the roster each step draws."""

import functools

import numpy as np

from fopro_jax.data.roster import Roster


class Sampler:
    """The rows of each step's batch. They depend on the seed and the step, and on nothing else.

    With a `shot_share`, that share of every batch is shots, spread evenly through it, and every
    class's shots come up equally often. Without one, a shot is one more image.
    """

    def __init__(self, roster: Roster, batch_size: int, shot_share: float, seed: int) -> None:
        shots = np.flatnonzero(roster.included & roster.trusted)
        quota = 0
        if shot_share > 0 and len(shots):
            quota = min(max(1, round(shot_share * batch_size)), batch_size - 1)
        others = np.flatnonzero(roster.included & ~roster.trusted if quota else roster.included)
        self._is_shot = np.diff(np.arange(batch_size + 1) * quota // batch_size) > 0
        self._streams = [(~self._is_shot, _Stream(others, (seed, 0)))]
        if quota:
            balanced = _balanced(shots, roster.labels[shots])
            self._streams.append((self._is_shot, _Stream(balanced, (seed, 1))))

    def rows(self, step: int) -> np.ndarray:
        rows = np.empty(len(self._is_shot), np.int32)
        for places, stream in self._streams:
            count = int(places.sum())
            rows[places] = stream.take(step * count, count)
        return rows


class _Stream:
    """Rows without end, shuffled anew on each pass."""

    def __init__(self, rows: np.ndarray, seed: tuple[int, ...]) -> None:
        self._rows, self._seed = rows, seed

    def take(self, start: int, count: int) -> np.ndarray:
        size = len(self._rows)
        first, offset = divmod(start, size)
        passes = range(first, (start + count - 1) // size + 1)
        pieces = [_permutation(size, (*self._seed, number)) for number in passes]
        pieces[0] = pieces[0][offset : offset + count]
        return self._rows[np.concatenate(pieces)[:count]]


@functools.lru_cache(maxsize=8)
def _permutation(size: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


def _balanced(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows, with those of small classes repeated until all classes are equally large."""
    counts = np.bincount(labels)
    by_class = np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(counts)[:-1])
    return np.concatenate([np.resize(own, counts.max()) for own in by_class if len(own)])
