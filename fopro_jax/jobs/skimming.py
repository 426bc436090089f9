"""Spares the costly encoder, the partner, those files of large folders that are plainly right.

It sees some examples of each folder. Its features of the other files are guessed from the main
encoder's, and the files are judged. It then sees every file that is in any doubt.
Trusted photos and corrections have no say in this, so adding some encodes no web file.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fopro_jax.cache import code_digest
from fopro_jax.data.roster import Role, Roster
from fopro_jax.formats.array_cache import remember_arrays
from fopro_jax.jobs.default_recipe import Encoded, distinct_rows
from fopro_jax.jobs.encoding import Chunk
from fopro_jax.recipe.guessing import choose_examples, completed, fit_slopes, nearest_in_folder
from fopro_jax.recipe.judging import judge_files
from fopro_jax.recipe.streaming import HOST_ROWS, read, sample, slices
from fopro_jax.recipe.whitening import SAMPLE
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.training import hosts

# The partner's features of these web rows, in order, under a progress bar's title.
Look = Callable[[np.ndarray, str], Iterable[Chunk]]

_SURE = 0.98
_CODE = ("recipe/*.py", "vectors.py", "jobs/default_recipe.py", "jobs/skimming.py")


def skim(
    encoded: Encoded, catalogue: Catalogue, roster: Roster, groups: dict[int, int], look: Look
) -> None:
    """Fills in the partner's channels of the web rows of `encoded`, in place.

    `roster` is as given, with no corrections. `groups` are those of copies.
    """
    web = np.flatnonzero(roster.web & encoded.readable)
    contents, labels = np.array(catalogue.contents, "S")[web], roster.labels[web]
    is_example = choose_examples(contents, labels)
    seen = _see(encoded, web[is_example], look, "Encoding examples of each folder")
    if not len(seen):  # The files have gone since they were skimmed.
        encoded.readable[web] = False
        return
    if not len(others := web[~is_example]):  # They were all copies, or unreadable.
        return

    def judge() -> list[np.ndarray]:
        _guess(encoded, others, seen, origins=np.full(len(others), -1))
        only_web = encoded._replace(readable=roster.web & encoded.readable)
        rows, place = distinct_rows(only_web, catalogue, roster, {}, groups)
        beliefs = judge_files(rows.of(Role.WEB), encoded.names)
        is_sure = beliefs.judged & (beliefs.shares[:, 0] > _SURE)
        return [np.packbits(is_sure[place[web]])]

    def judge_once() -> str:
        given = web, labels, contents, encoded.readable[web], np.array(list(groups.items()))
        features = (encoded.features[web[part]] for part in slices(len(web), HOST_ROWS))
        inputs = itertools.chain(given, [encoded.names, encoded.acuity], features)
        (packed,) = remember_arrays(f"plain files {code_digest(*_CODE)}", inputs, judge)
        return packed.tobytes().hex()

    # Hosts must agree on what to encode, whatever their rounding.
    packed = np.frombuffer(bytes.fromhex(hosts.from_first(judge_once)), np.uint8)
    is_plain = np.unpackbits(packed, count=len(web)).view(bool)
    doubtful = _see(encoded, web[~is_plain & ~is_example], look, "Encoding doubtful files")
    # From the mean, guesses would lie so close together that the files which were seen look odd.
    # So each now starts from a plain example. Before, that would have vouched for wrong files.
    rows, plain = web[is_plain & ~is_example], np.intersect1d(web[is_plain], seen)
    origins = nearest_in_folder(encoded.features, roster.labels, rows, plain, encoded.widths[0])
    _guess(encoded, rows, np.union1d(seen, doubtful), origins)


def _see(encoded: Encoded, rows: np.ndarray, look: Look, title: str) -> np.ndarray:
    """Stores the partner's features of these rows, and returns the rows that could be read."""
    features: Any = encoded.features
    done = 0
    for found, readable in look(rows, title):
        own, done = rows[done : done + len(found)], done + len(found)
        features[own] = np.hstack([found, features[own][:, found.shape[1] :]])
        encoded.readable[own] = readable
    return rows[encoded.readable[rows]]


def _guess(encoded: Encoded, rows: np.ndarray, seen: np.ndarray, origins: np.ndarray) -> None:
    """Each row's guess starts from its row in `origins`, or for -1 from the mean of those seen."""
    features: Any = encoded.features
    examples = read(features, sample(seen, SAMPLE))
    width, mean = encoded.widths[0], examples.mean(axis=0)
    (slopes,) = remember_arrays(
        f"slopes {code_digest(*_CODE)}", [examples, width], lambda: [fit_slopes(examples, width)]
    )
    for part in slices(len(rows), HOST_ROWS):
        starts, has_own = np.tile(mean, (len(rows[part]), 1)), origins[part] >= 0
        starts[has_own] = features[origins[part][has_own]]
        features[rows[part]] = completed(features[rows[part]], starts, slopes)
