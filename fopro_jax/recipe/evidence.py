"""What names, trusted photos and the other web files say about each web file.

Shapes are as in `likeness`, with S sources of evidence.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.recipe.bad_queries import foreign_logits
from fopro_jax.recipe.belonging import Measures
from fopro_jax.recipe.by_class import ranks_in_class, streamed_sums
from fopro_jax.recipe.likeness import Space, at_candidates
from fopro_jax.recipe.names import trimmed
from fopro_jax.recipe.neighbours import Neighbours
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import by_rows, kernel, on_device, read, sample
from fopro_jax.vectors import unit_rows

_CANDIDATES, _SPREAD_SAMPLE = 16, 4096
# The logits between a text and its pictures deviate by this, or up to so many times it.
_TEXT_SPREAD, _WIDEST = 1.4647, 1.5
_SLACK = 0.4  # In deviations. Right files fit a description of wrong ones a little, too.
_VOUCHED_SHARE = 1 / 3
_NAME, _PHOTOS, _WEB, _UNWANTED = range(4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
    """An entry is NaN where a class lacks the source.

    Attributes:
        candidates: int[N, k], each file's given label and then its likeliest other classes.
        anchor_scores: [N, k] each, standardised: from the names, and from the trusted photos.
        name_cosines: [N, k].
        photo_cosines: [N, k] for each encoder, with the mean of a class's trusted photos.
        unrelated: The mean of the last encoder's, over all files and classes.
        unwanted_cosines: [N, U].
        is_anchored: bool[C], the classes with a name or a trusted photo.
    """

    candidates: np.ndarray
    space: Space
    anchor_scores: list[np.ndarray]
    name_cosines: np.ndarray
    photo_cosines: list[np.ndarray]
    unrelated: float
    unwanted_cosines: np.ndarray
    is_anchored: np.ndarray

    @property
    def neighbours(self) -> Neighbours:
        return self.space.neighbours

    def class_scores(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, k, S] for which class a file shows, and its cosines [N, k] with the prototypes.

        `shares` [N, k] says how far each file now counts for each class.
        """
        candidates, classes = self.candidates, len(self.is_anchored)
        sizes = np.bincount(candidates.ravel(), shares.ravel(), classes)
        has_others = by_rows(lambda own, share: sizes[own] - share > 0.5, candidates, shares)
        best, cosines = (
            shares.argmax(axis=1),
            self.space.held_out_cosines(candidates, shares, classes),
        )
        votes = self.neighbours.votes(pick(candidates, best), pick(shares, best), candidates)
        from_web = [_standardise(scores, has_others) for scores in (cosines, votes)]
        return by_rows(_filled, *self.anchor_scores, *from_web), np.where(
            has_others, cosines, np.nan
        )

    def bad_query_logits(self, best: np.ndarray, is_junk: np.ndarray) -> np.ndarray:
        """[N], if each file shows its candidate `best`, by the last encoder as in `kinship`."""
        shown, own = pick(self.candidates, best), pick(self.photo_cosines[-1], best)
        return foreign_logits(self.space, shown, own, self.unrelated, is_junk)

    def measures(self, best: np.ndarray, prototype_cosines: np.ndarray) -> Measures:
        """For whether a file shows its candidate `best` int[N] at all."""
        encoders, texts = len(self.photo_cosines), self.unwanted_cosines.shape[1]
        by_class = (self.name_cosines, *self.photo_cosines, prototype_cosines)
        columns = [*(pick(table, best) for table in by_class), -np.log(self.space.lengths + 1e-6)]
        values = np.column_stack([*columns, -self.unwanted_cosines])
        # Being wrong goes with a look, and one picture's measures are noisy.
        shown = pick(self.candidates, best)
        alike = self.neighbours.among(shown)
        values = (values + alike.average(np.nan_to_num(values), values)) / 2
        # Where no name speaks for a look that is rare in its folder, the photos do.
        with_photos = values[:, encoders]
        ranks = ranks_in_class(-np.nan_to_num(with_photos), shown) / np.bincount(shown)[shown]
        is_vouched = np.isnan(values[:, 0]) & ~np.isnan(with_photos) & (ranks < _VOUCHED_SHARE)
        is_present = ~np.isnan(values).all(axis=0)
        kinds = np.repeat([_NAME, _PHOTOS, _WEB, _UNWANTED], [1, encoders, 2, texts])[is_present]

        # Junk that goes with its folder falls short of the anchors alone; stray junk, of all.
        anchors = (kinds == _NAME) + (kinds == _PHOTOS) / encoders
        unwanted = np.eye(len(kinds))[kinds == _UNWANTED]
        # Photos alone would condemn any look that none of them shows. `bad_queries` knows better.
        classes = len(self.is_anchored)
        anchors *= _NAME in kinds or classes == 1
        everything = anchors + (kinds == _WEB) * max(anchors.sum(), 1) / 2
        sums = np.vstack([anchors + unwanted, unwanted, anchors, everything])
        sums = sums[sums.any(axis=1)]
        # The fewer the classes, the more a bad query could pass for the spread of right files.
        spread = _TEXT_SPREAD / self.space.web.cosine_scale / self.space.web.acuity[0]
        spreads = spread * np.array([[1], [min(1 + (classes - 1) / 8, _WIDEST)]])
        return Measures(
            values=values[:, is_present],
            spread_limits=np.where((kinds == _NAME) | (kinds == _UNWANTED), spreads, np.nan),
            sums=sums,
            is_anchored=np.sum(sums[:, kinds == _WEB], axis=1) == 0,
            slack=np.where(sums[:, kinds == _UNWANTED].any(axis=1), _SLACK, 0),
            floors=np.where(is_vouched, -1.0, -np.inf),
        )


class _Sources(NamedTuple):
    """Vectors among the features. Those of names and photos leave out the other channels."""

    centre: np.ndarray  # [D]
    names: np.ndarray  # [C, up to D]
    anchors: np.ndarray  # [C, D], the trusted photos as `Space` sees them.
    blend: np.ndarray  # [C, D], those and the folders, each over the spread of its cosines.
    name_spread: np.ndarray  # []
    photos: list[np.ndarray]  # [C, its width] for each encoder.
    unwanted: np.ndarray  # [U, D]


def gather_evidence(
    space: Space, photos: Rows, names: np.ndarray, unwanted: np.ndarray
) -> Evidence:
    """`names` [C, D] are zero where unusable. `photos` are the trusted ones to go by."""
    web, classes, labels = space.web, photos.classes, photos.stated_labels
    sizes = np.bincount(labels, minlength=classes)
    is_named, has_photos = np.asarray(names.any(axis=1)), sizes > 0
    means = streamed_sums(photos.features, labels, 1 / sizes[labels], classes)
    # Centring the photos on their own mean takes out what all real photos have in common.
    offsets = has_photos[:, None] * (means - means.sum(axis=0) / max(has_photos.sum(), 1))
    anchors, folders = (
        unit_rows(points) @ space.projection.T
        for points in (
            offsets.astype(np.float32) @ space.projection,
            space.class_sums(web.labels, web.counts, classes),
        )
    )
    rows = sample(np.arange(len(web)), _SPREAD_SAMPLE)
    some = read(web.features, rows)
    some -= space.centre
    blend = [
        x / (np.std(some @ x.T / space.lengths[rows, None]) + 1e-6) for x in (anchors, folders)
    ]
    blocks = np.split(means, np.cumsum(web.widths)[:-1], axis=1)
    sources = _Sources(
        centre=space.centre,
        names=trimmed(names),
        anchors=anchors,
        blend=np.add(*blend),
        name_spread=np.std(some @ names.T) + np.float32(1e-6),
        photos=list(map(unit_rows, blocks)),
        unwanted=unwanted,
    )
    candidates, with_names, with_anchors, photo_cosines, unwanted_cosines = on_device(
        _shortlist, sources, web.features, space.lengths, web.labels, web.answers
    )
    anchor_scores = [
        _standardise(with_names - (names @ space.centre)[candidates], is_named[candidates]),
        _standardise(with_anchors, has_photos[candidates] & (has_photos.sum() > 1)),
    ]
    all_photos = sources.photos[-1].sum(axis=0) / max(has_photos.sum(), 1)
    return Evidence(
        candidates=candidates,
        space=space,
        anchor_scores=[scores for scores in anchor_scores if not np.isnan(scores).all()],
        name_cosines=np.where(is_named[candidates], with_names, np.nan),
        photo_cosines=[np.where(has_photos[candidates], table, np.nan) for table in photo_cosines],
        unrelated=float(space.centre[-web.widths[-1] :] @ all_photos),
        unwanted_cosines=unwanted_cosines,
        is_anchored=is_named | has_photos,
    )


@kernel
def _shortlist(
    sources: Any, chunk: jax.Array, lengths: jax.Array, labels: jax.Array, answers: jax.Array
) -> Any:
    """Candidates, their cosines with names, anchors and photos, and those with unwanted things."""
    features = chunk.astype(jnp.float32)
    features, centred = jax.lax.optimization_barrier((features, features - sources.centre))
    classes, named = sources.names.shape
    by_name = centred[:, :named] @ sources.names.T
    total = by_name / sources.name_spread + centred @ sources.blend.T / lengths[:, None]
    total = jnp.where(jnp.arange(classes) == answers[:, None], 1e9, total)
    total = jnp.where(jnp.arange(classes) == labels[:, None], jnp.inf, total)
    candidates = jax.lax.top_k(total, min(classes, _CANDIDATES))[1]
    with_names = by_name + sources.names @ sources.centre[:named]
    blocks = jnp.split(features, np.cumsum([one.shape[1] for one in sources.photos])[:-1], axis=1)
    return (
        candidates,
        jnp.take_along_axis(with_names, candidates, axis=1),
        at_candidates(centred, sources.anchors, candidates) / lengths[:, None],
        [at_candidates(*pair, candidates) for pair in zip(blocks, sources.photos, strict=True)],
        features @ sources.unwanted.T,
    )


def pick(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[N, k], int[N] -> [N]."""
    return table[np.arange(len(table)), places]


def _standardise(scores: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    known = scores[is_known] if is_known.any() else np.zeros(1, scores.dtype)
    return np.where(is_known, (scores - known.mean()) / (known.std() + 1e-6), np.nan)


def _filled(*sources: np.ndarray) -> np.ndarray:
    """S of [N, k] -> [N, k, S]. A source that a class lacks says what its others say."""
    scores = np.stack(sources)
    if (is_missing := np.isnan(scores)).any():
        average = np.nansum(scores, axis=0) / np.maximum(np.sum(~is_missing, axis=0), 1)
        np.copyto(scores, average, where=is_missing)
    return np.stack(list(scores), axis=2)
