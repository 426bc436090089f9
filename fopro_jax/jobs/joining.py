"""The features of a trained encoder, some of which come from elsewhere, and those of the others."""

from collections.abc import Iterator, Sequence

import numpy as np

from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.formats.disk_rows import DiskRows, in_chunks
from fopro_jax.jobs.encoding import encode_images, encode_sets
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.plan import Plan
from fopro_jax.recipe.priors import Priors
from fopro_jax.recipe.rows import Encoded
from fopro_jax.recipe.streaming import read

_MERGED = 4096


def encode_trained(
    plan: Plan, sets: Sets, encoder: FrozenEncoder, early: FrozenEncoder, priors: Priors
) -> Encoded:
    """The rows that were held out get the `early` encoder's features, to which they were new."""
    held_out = np.flatnonzero(priors.is_held_out)
    unseen = _encode_rows(early, sets, held_out, "Encoding held-out images")
    encoded = _with_known(plan, sets, encoder, held_out, unseen)
    return encoded._replace(
        has_trained=priors.trains & ~priors.is_held_out, had_room=bool(priors.has_room)
    )


def encode_as_run(
    plan: Plan, sets: Sets, encoder: FrozenEncoder, stored: Encoded, contents: Sequence[str]
) -> Encoded:
    """By another run's last `encoder`. The pictures that it `stored` keep their features."""
    row_of = {content: row for row, content in enumerate(contents) if content}
    theirs = np.array([row_of.get(content, -1) for content in sets.catalogue.contents])
    rows = np.flatnonzero(theirs >= 0)
    known = np.ones((len(rows), encoder.width + 1), np.float16)
    known[:, :-1] = read(stored.features, theirs[rows])[:, -encoder.width :]
    has_trained = np.append(stored.has_trained, False)[theirs]
    encoded = _with_known(plan, sets, encoder, rows, known)
    return encoded._replace(has_trained=has_trained, had_room=stored.had_room)


def beside(frozen: Encoded, trained: Encoded) -> Encoded:
    """The features of both."""
    pairs = zip(in_chunks(frozen.features), in_chunks(trained.features), strict=True)
    widths, more = np.append(frozen.widths, trained.widths), ((0, 0), (0, trained.widths.sum()))
    return frozen._replace(
        features=DiskRows.collect(map(np.hstack, pairs), widths.sum(), np.float16),
        widths=widths,
        readable=frozen.readable & trained.readable,
        names=np.pad(frozen.names, more),
        unwanted=np.pad(frozen.unwanted, more),
        blanks=np.hstack([frozen.blanks, trained.blanks]),
        has_trained=trained.has_trained,
        had_room=trained.had_room,
    )


def _with_known(
    plan: Plan, sets: Sets, encoder: FrozenEncoder, rows: np.ndarray, known: np.ndarray
) -> Encoded:
    """As `encode_sets`, where these sorted rows are `known`, as `encode_images` gives them."""
    is_known = np.isin(np.arange(len(sets.catalogue.paths)), rows)
    masks = np.split(~is_known, np.cumsum([len(sets.web), len(sets.shots)]))
    web, shots, pool = (x.take(mask) for x, mask in zip(sets.by_role.values(), masks, strict=True))
    rest = encode_sets(plan, [encoder], Sets(web, shots, pool, {}))
    places = np.where(is_known, np.cumsum(is_known), np.cumsum(~is_known)) - 1

    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, len(places), _MERGED):
            at, is_there = places[start : start + _MERGED], is_known[start : start + _MERGED]
            chunk = np.empty((len(at), encoder.width), np.float16)
            chunk[is_there] = known[at[is_there], :-1]
            chunk[~is_there] = read(rest.features, at[~is_there])
            yield chunk

    readable = np.empty(len(places), bool)
    readable[is_known], readable[~is_known] = known[:, -1] > 0, rest.readable
    features = DiskRows.collect(chunks(), encoder.width, np.float16)
    return rest._replace(features=features, readable=readable)


def _encode_rows(encoder: FrozenEncoder, sets: Sets, rows: np.ndarray, title: str) -> np.ndarray:
    chunks = (
        x for some in sets.take(rows.tolist()) for x in encode_images([encoder], some, title, ())
    )
    return np.vstack([np.zeros((0, encoder.width + 1), np.float16), *chunks])
