"""What the frozen encoders believe of each image, for an encoder that is to train on them.

Shapes: N rows of the roster, k candidate classes for each.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.data.roster import Role, Roster
from fopro_jax.recipe.adapted import has_room
from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.judging import Beliefs
from fopro_jax.recipe.learning import Fitted
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import Features, Selection, by_rows, read, sample
from fopro_jax.vectors import unit_rows

_CANDIDATES, _TAUGHT_CHANNELS, _MOST_DECOMPOSED = 8, 128, 8192
_HELD_OUT_FOLDS = 0, 2  # A class's first photo, and about half of the rest.
_ONE_FILE_IN, _MOST_HELD_OUT_FILES = 10, 1024


class Priors(NamedTuple):
    """What the `shares` lack of 1 is junk."""

    candidates: np.ndarray  # int32[N, k]
    shares: np.ndarray  # [N, k]
    trains: np.ndarray  # bool[N]
    is_held_out: np.ndarray  # bool[N], the rows by which the trained encoder is to be judged.
    has_room: np.ndarray  # bool[]

    def tempered(self, roster: Roster, weight: float) -> "Priors":
        """Where they leave room, the frozen encoders count by `weight`, and the label has the rest.

        An encoder that learnt their mistakes would only confirm them.
        """
        is_open = roster.web & ~roster.verified & self.has_room
        weights = np.where(is_open, weight, 1).astype(np.float32)[:, None]
        as_given = np.eye(1, self.shares.shape[1], dtype=np.float32)
        return self._replace(shares=weights * self.shares + (1 - weights) * as_given)


def teaching_features(features: Features, trains: np.ndarray) -> np.ndarray:
    """float16[N, at most 128], at unit length: the leading components, half whitened."""
    from sklearn.utils.extmath import randomized_svd  # Importing it takes a second.

    some = read(features, sample(np.flatnonzero(trains), _MOST_DECOMPOSED))
    centre = some.mean(axis=0)
    _, scales, axes = randomized_svd(some - centre, _TAUGHT_CHANNELS, random_state=0)
    kernel = axes.T / np.sqrt(scales + 0.01 * scales[0])

    def project(rows: np.ndarray) -> tuple[np.ndarray]:
        return (unit_rows((rows - centre) @ kernel).astype(np.float16),)

    return by_rows(project, features, size=2048)[0]


def gather_priors(rows: Rows, place: np.ndarray, beliefs: Beliefs, fitted: Fitted) -> Priors:
    """`place` is each roster row's among the `rows`, so copies are held out together."""
    count = min(_CANDIDATES, beliefs.candidates.shape[1])
    candidates = np.tile(np.maximum(rows.stated_labels, 0)[:, None], count).astype(np.int32)
    shares = np.tile(np.eye(1, count, dtype=np.float32), (len(rows), 1))
    trains, is_held_out = rows.counts & (rows.roles == Role.WEB), np.zeros(len(rows), bool)

    # A file's label stays a candidate, however unlikely: the frozen encoders may be wrong.
    web = np.flatnonzero(rows.roles == Role.WEB)
    best = np.argsort(-beliefs.shares - np.eye(1, beliefs.shares.shape[1]), axis=1)[:, :count]
    candidates[web], shares[web] = (np.take_along_axis(x, best, axis=1) for x in beliefs[:2])
    files = np.flatnonzero(trains)
    turns = ranks_in_class(np.random.default_rng(0).random(len(files)), rows.labels[files])
    is_held_out[sample(files[turns % _ONE_FILE_IN == _ONE_FILE_IN - 1], _MOST_HELD_OUT_FILES)] = 1

    trains |= rows.counts & (rows.roles == Role.TRUSTED)
    trains[fitted.rows] = fitted.checked.right >= 0.5
    is_held_out[fitted.rows] = np.isin(fitted.checked.folds, _HELD_OUT_FOLDS)

    def guess(features: np.ndarray) -> tuple[np.ndarray, ...]:
        logits, strangeness = fitted.head.answer(features.astype(np.float32))
        top = np.argsort(-logits, axis=1)[:, :count]
        return top, softmax(np.take_along_axis(logits, top, axis=1), axis=1), strangeness <= 0

    # Guesses must not outnumber labels.
    pool = sample(np.flatnonzero(rows.counts & (rows.roles == Role.UNLABELLED)), len(files))
    if len(pool):
        candidates[pool], shares[pool], trains[pool] = by_rows(
            guess, Selection(rows.features, pool), size=2048
        )
    room = np.array(has_room(fitted.statistics))
    return Priors(candidates[place], shares[place], trains[place], is_held_out[place], room)
