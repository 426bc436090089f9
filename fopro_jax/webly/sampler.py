"""Which rows of the roster each step draws."""

import functools
from typing import NamedTuple

import numpy as np

from fopro_jax.data.roster import Roster

_FEWEST_DRAWN = 4  # Of a class's web images in an epoch, as in the authors' code.


class Sampler:
    """The rows of each step's batch. They depend on the seed and the step, and on nothing else.

    With a `shot_share`, that share of every batch is shots, spread evenly through it, and every
    class's shots come up equally often. Without one, a shot is one more image.

    With an `epoch_share` below 1, each run of `epoch_steps` steps repeats its own random draw:
    that share of each class's web images, and every shot.
    """

    def __init__(
        self,
        roster: Roster,
        batch_size: int,
        shot_share: float,
        seed: int,
        *,
        epoch_share: float = 1.0,
        epoch_steps: int = 1,
    ) -> None:
        shots = np.flatnonzero(roster.included & roster.trusted)
        quota = 0
        if shot_share > 0 and len(shots):
            quota = min(max(1, round(shot_share * batch_size)), batch_size - 1)
        others = np.flatnonzero(roster.included & ~roster.trusted if quota else roster.included)
        self._is_shot = np.diff(np.arange(batch_size + 1) * quota // batch_size) > 0
        stream = _Stream(others, (seed, 0))
        if epoch_share < 1:
            epoch_length = epoch_steps * (batch_size - quota)
            stream = _Redrawn(others, (seed, 0), roster, epoch_share, epoch_length)
        self._streams = [(~self._is_shot, stream)]
        if quota:
            balanced = _balanced(shots, roster.labels[shots])
            self._streams.append((self._is_shot, _Stream(balanced, (seed, 1))))

    def rows(self, step: int) -> np.ndarray:
        rows = np.empty(len(self._is_shot), np.int32)
        for places, stream in self._streams:
            count = int(places.sum())
            rows[places] = stream.take(step * count, count)
        return rows


class Switch(NamedTuple):
    """One sampler before a step, and another from it on."""

    before: Sampler
    after: Sampler
    step: int

    def rows(self, step: int) -> np.ndarray:
        return self.before.rows(step) if step < self.step else self.after.rows(step - self.step)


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


class _Redrawn(_Stream):
    """Each epoch of `length` rows is a stream of its own draw. No `take` may span two epochs."""

    def __init__(
        self, rows: np.ndarray, seed: tuple[int, ...], roster: Roster, share: float, length: int
    ) -> None:
        super().__init__(rows, seed)
        self._roster, self._share, self._length = roster, share, length

    def take(self, start: int, count: int) -> np.ndarray:
        epoch, offset = divmod(start, self._length)
        return _draw_of(self, epoch).take(offset, count)

    def draw(self, epoch: int) -> _Stream:
        seed, trusted = (*self._seed, epoch, 1), self._roster.trusted[self._rows]
        web = np.random.default_rng(seed).permutation(self._rows[~trusted])
        drawn = [
            own[: max(int(self._share * len(own)), _FEWEST_DRAWN)]
            for own in _by_class(web, self._roster.labels[web])
        ]
        return _Stream(np.concatenate([*drawn, self._rows[trusted]]), (*seed, 1))


# Batches are made ahead. The cache is outside the stream, which workers get as a pickle.
_draw_of = functools.lru_cache(maxsize=2)(_Redrawn.draw)


@functools.lru_cache(maxsize=8)
def _permutation(size: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


def _balanced(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows, with those of small classes repeated until all classes are equally large."""
    by_class = _by_class(rows, labels)
    largest = max(map(len, by_class))
    return np.concatenate([np.resize(own, largest) for own in by_class if len(own)])


def _by_class(rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    return np.split(rows[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1])
