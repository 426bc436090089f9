"""Chooses the images that the report shows, so that its size does not grow with the data."""

import collections
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from fopro_jax.data.images import decode_image
from fopro_jax.review.findings import ClassSummary, Findings
from fopro_jax.review.verdicts import CORRECTED, Verdict

THUMBNAIL_RECIPE = "thumbnail 1"  # Names the cache. Change it when `thumbnail` changes.
_SIDE = 112
# In all; then the fewest and the most of a class that is shown at all.
PICTURES, _FEWEST, _MOST = 2400, 24, 300
_SHOTS, _GROUPS, _GROUP_MEMBERS = 12, 60, 5


class Shelf(NamedTuple):
    """The roster rows shown for one class."""

    shots: list[int]
    doubtful: list[int]
    kept: list[int]


def thumbnail(data: bytes) -> bytes:
    """An image file as a small JPEG. Raises UnreadableImage."""
    image, stream = decode_image(data, min_side=_SIDE), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    image.save(stream, "JPEG", quality=70 if max(image.size) == _SIDE else 90, comment=b"")
    return stream.getvalue()


def is_doubtful(verdict: Verdict) -> bool:
    """A method that corrects no label shows its doubt in the score alone."""
    return verdict.verdict != "keep" or verdict.score < 0.5 or verdict.reason == CORRECTED


def pictures_per_class(classes: int) -> int:
    return min(max(PICTURES // classes, _FEWEST), _MOST)


def fill_shelves(findings: Findings, summaries: list[ClassSummary]) -> dict[int, Shelf]:
    """By class. If not every class fits, those in most trouble, and then with most doubt, do."""
    web, verdicts, layout = findings.web, findings.verdicts, findings.layout
    room = pictures_per_class(len(summaries))
    ranked = sorted(
        summaries, key=lambda one: (-one.trouble, one.counts["keep"] - one.counts.total())
    )
    closeness = closeness_to_prototype(findings)
    sampled = layout.rows[layout.rows < len(web)]
    shelves = {}
    for label in (summary.index for summary in ranked[: PICTURES // room]):
        doubtful = [
            row
            for row in np.flatnonzero(web.labels == label).tolist()
            if verdicts[row].verdict != "unreadable" and is_doubtful(verdicts[row])
        ]
        doubtful.sort(key=lambda row: verdicts[row].score)
        kept = sorted(
            set(sampled[web.labels[sampled] == label].tolist()).difference(doubtful),
            key=lambda row: -closeness[row],
        )
        doubtful = doubtful[: room - min(len(kept), room // 4)]
        shots = len(web) + np.flatnonzero(findings.shots.labels == label)[:_SHOTS]
        shelves[label] = Shelf(shots.tolist(), doubtful, spread(kept, room - len(doubtful)))
    return shelves


def closeness_to_prototype(findings: Findings) -> dict[int, float]:
    """For each sampled row, its cosine with the prototype of its given class."""
    rows, _, points, prototypes, _ = findings.layout
    given = np.concatenate([findings.web.labels, findings.shots.labels])[rows]
    cosines = np.einsum("md,md->m", points, prototypes[given])
    return dict(zip(rows.tolist(), cosines.tolist(), strict=True))


def choose_groups(findings: Findings) -> list[tuple[int, list[int]]]:
    """(size, first rows) of groups of copies: leaks first, then those held out, then the large."""
    copies, members = findings.copies, collections.defaultdict(list)
    for row, group in copies.groups.items():
        members[group].append(row)

    def urgency(rows: list[int]) -> tuple[bool, bool, int]:
        return rows[0] in copies.leaks, any(row in copies.held_out for row in rows), len(rows)

    chosen = sorted(members.values(), key=urgency, reverse=True)[:_GROUPS]
    return [(len(rows), spread(rows, _GROUP_MEMBERS)) for rows in chosen]


def spread(items: list[int], count: int) -> list[int]:
    """Up to `count` of the items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[round(place)] for place in places]
