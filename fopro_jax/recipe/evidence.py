"""What names, trusted photos and the other web files say about each web file.

Shapes are as in `likeness`, with S sources of evidence.
"""

import dataclasses

import numpy as np

from fopro_jax.recipe import likeness
from fopro_jax.recipe.bad_queries import foreign_logits
from fopro_jax.recipe.belonging import Measures
from fopro_jax.recipe.by_class import class_sums, ranks_in_class
from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.whitening import encoder_scales, mean_variance, whitening_matrix
from fopro_jax.vectors import unit_rows

_CANDIDATES, _NEIGHBOURS, _RIDGE = 16, 15, 2.0
# SigLIP 2's cosines between a text and its pictures deviate by this, or up to so many times it.
_TEXT_SPREAD, _WIDEST = 0.013, 1.5
_SLACK = 0.4  # In deviations. Right files fit a description of wrong ones a little, too.
_VOUCHED_SHARE = 1 / 3
_NAME, _PHOTOS, _WEB, _UNWANTED = range(4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
    """An entry is NaN where a class lacks the source.

    Attributes:
        candidates: int[N, k], each file's given label and then its likeliest other classes.
        directions: [N, D], unit vectors from the centre of all files.
        points: [N, D], the same after a whitening that has seen no label.
        centrality: [N], minus the log of the whitened distance from the centre.
        anchor_scores: [N, k] each, standardised: from the names, and from the trusted photos.
        name_cosines: [N, k].
        photo_cosines: [N, k] for each encoder, with the mean of a class's trusted photos.
        unrelated: The mean of the last encoder's, over all files and classes.
        unwanted_cosines: [N, U].
        is_anchored: bool[C], the classes with a name or a trusted photo.
    """

    candidates: np.ndarray
    directions: np.ndarray
    points: np.ndarray
    centrality: np.ndarray
    neighbours: likeness.Neighbours
    anchor_scores: list[np.ndarray]
    name_cosines: np.ndarray
    photo_cosines: list[np.ndarray]
    unrelated: float
    unwanted_cosines: np.ndarray
    text_acuity: float
    is_anchored: np.ndarray

    def class_scores(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, k, S] for which class a file shows, and its cosines [N, k] with the prototypes.

        `shares` [N, k] says how far each file now counts for each class.
        """
        candidates, classes = self.candidates, len(self.is_anchored)
        sizes = np.bincount(candidates.ravel(), shares.ravel(), classes)
        has_others, best = sizes[candidates] - shares > 0.5, shares.argmax(axis=1)
        cosines = likeness.held_out_cosines(self.points, candidates, shares, classes)
        votes = self.neighbours.votes(pick(candidates, best), pick(shares, best), candidates)
        from_web = [_standardise(scores, has_others) for scores in (cosines, votes)]
        scores = np.stack(self.anchor_scores + from_web, axis=2)
        # A source that a class lacks says what its others say.
        is_known = ~np.isnan(scores)
        average = np.nansum(scores, axis=2) / np.maximum(is_known.sum(axis=2), 1)
        return np.where(is_known, scores, average[..., None]), np.where(has_others, cosines, np.nan)

    def bad_query_logits(self, best: np.ndarray, web: Rows, is_junk: np.ndarray) -> np.ndarray:
        """[N], if each file shows its candidate `best`. The last encoder alone has a say.

        One that reads names sees a rodent and a computer mouse as akin.
        """
        features, with_photos = web.features[:, -web.widths[-1] :], self.photo_cosines[-1]
        shown, own = pick(self.candidates, best), pick(with_photos, best)
        return foreign_logits(
            features, shown, own, self.unrelated, web.counts, is_junk, self.neighbours
        )

    def measures(self, best: np.ndarray, prototype_cosines: np.ndarray) -> Measures:
        """For whether a file shows its candidate `best` int[N] at all."""
        encoders, texts = len(self.photo_cosines), self.unwanted_cosines.shape[1]
        by_class = (self.name_cosines, *self.photo_cosines, prototype_cosines)
        columns = [*(pick(table, best) for table in by_class), self.centrality]
        values = np.column_stack([*columns, -self.unwanted_cosines])
        # Being wrong goes with a look, and one picture's measures are noisy.
        shown = pick(self.candidates, best)
        alike = self.neighbours.among(shown)
        values = (values + alike.average(values, values)) / 2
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
        spreads = (
            _TEXT_SPREAD / self.text_acuity * np.array([[1], [min(1 + (classes - 1) / 8, _WIDEST)]])
        )
        return Measures(
            values=values[:, is_present],
            spread_limits=np.where((kinds == _NAME) | (kinds == _UNWANTED), spreads, np.nan),
            sums=sums,
            is_anchored=np.sum(sums[:, kinds == _WEB], axis=1) == 0,
            slack=_SLACK * sums[:, kinds == _UNWANTED].any(axis=1),
            floors=np.where(is_vouched, -1.0, -np.inf),
        )


def gather_evidence(web: Rows, photos: Rows, names: np.ndarray, unwanted: np.ndarray) -> Evidence:
    """`names` [C, D] are zero where unusable. `photos` are the trusted ones to go by."""
    classes, counted = web.classes, web.features[web.counts]
    scales, centre = encoder_scales(counted, web.widths, web.acuity), counted.mean(axis=0)
    centred = (web.features - centre) * scales
    counted = centred[web.counts]
    covariance = counted.T @ counted / len(counted)
    matrix = whitening_matrix(covariance, _RIDGE * mean_variance(covariance))
    whitened = centred @ matrix
    points = unit_rows(whitened)

    sizes = np.bincount(photos.stated_labels, minlength=classes)
    is_named, has_photos = np.asarray(names.any(axis=1)), sizes > 0
    shares = 1 / sizes[photos.stated_labels]
    means = class_sums(photos.features, photos.stated_labels, shares, classes)
    # Centring the photos on their own mean takes out what all real photos have in common.
    offsets = has_photos[:, None] * (means - means.sum(axis=0) / max(has_photos.sum(), 1))
    anchors = unit_rows((offsets * scales).astype(np.float32) @ matrix)
    folders = unit_rows(class_sums(points, web.labels, web.counts, classes))

    def shortlist(part: slice) -> np.ndarray:
        sources = (
            (web.features[part] - centre) @ names.T,
            points[part] @ anchors.T,
            points[part] @ folders.T,
        )
        total = np.sum([scores / (scores.std() + 1e-6) for scores in sources], axis=0)
        places, is_moved = np.arange(len(total)), web.answers[part] >= 0
        total[places[is_moved], web.answers[part][is_moved]] = 1e9
        total[places, web.labels[part]] = np.inf
        return np.argsort(-total, axis=1, kind="stable")[:, :_CANDIDATES]

    candidates = likeness.in_chunks(shortlist, len(web))
    with_names = likeness.at_candidates(web.features, names, candidates)
    with_anchors = likeness.at_candidates(points, anchors, candidates)
    anchor_scores = [
        _standardise(with_names - (names @ centre)[candidates], is_named[candidates]),
        _standardise(with_anchors, has_photos[candidates] & (has_photos.sum() > 1)),
    ]
    blocks = (np.split(rows, np.cumsum(web.widths)[:-1], axis=1) for rows in (web.features, means))
    photo_cosines = [
        likeness.at_candidates(own, unit_rows(mean), candidates)
        for own, mean in zip(*blocks, strict=True)
    ]
    last = slice(-web.widths[-1], None)
    return Evidence(
        candidates=candidates,
        directions=unit_rows(centred),
        points=points,
        centrality=-np.log(np.linalg.norm(whitened, axis=1) + 1e-6),
        neighbours=likeness.find_neighbours(points, web.counts, _NEIGHBOURS),
        anchor_scores=[scores for scores in anchor_scores if not np.isnan(scores).all()],
        name_cosines=np.where(is_named[candidates], with_names, np.nan),
        photo_cosines=[np.where(has_photos[candidates], table, np.nan) for table in photo_cosines],
        unrelated=float(
            centre[last] @ unit_rows(means[:, last]).sum(axis=0) / max(has_photos.sum(), 1)
        ),
        unwanted_cosines=web.features @ unwanted.T,
        text_acuity=web.acuity[0],
        is_anchored=is_named | has_photos,
    )


def pick(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """[N, k], int[N] -> [N]."""
    return table[np.arange(len(table)), places]


def _standardise(scores: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    if not is_known.any():
        return np.full(scores.shape, np.nan)
    known = scores[is_known]
    return np.where(is_known, (scores - known.mean()) / (known.std() + 1e-6), np.nan)
