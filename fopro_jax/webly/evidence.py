"""What the default recipe finds out about each image, and keeps in the training state."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from ml_collections import ConfigDict

from fopro_jax.data.roster import Roster
from fopro_jax.vectors import unit_rows
from fopro_jax.webly import anchoring, calibration, looks, whitening

# Fewer web images than this make no prototype worth judging by.
MIN_FOLDER = 4
# A shot is pointed out, and anchors nothing, if it is less likely than this to be right.
MIN_SHOT_SCORE = 0.7


class Evidence(struct.PyTreeNode):
    """Arrays. Those of length N have a row for each of the roster's."""

    similarities: Any  # [N, C], to prototypes that have not seen the image.
    typicality: Any  # [N]
    off_topic: Any  # bool[N]
    open_to_doubt: Any  # bool[N]: the web images that the relation module judges.
    shot_scores: Any  # [N], 1 for a web image.
    readable: Any  # bool[N]
    frequencies: Any  # [C], of the given labels.
    offsets: Any  # [C, D], from a class's web features to its real ones.
    gap: Any

    @classmethod
    def create(cls, rows: int, classes: int, width: int) -> "Evidence":
        return cls(
            similarities=jnp.zeros((rows, classes)),
            typicality=jnp.zeros(rows),
            off_topic=jnp.zeros(rows, bool),
            open_to_doubt=jnp.zeros(rows, bool),
            shot_scores=jnp.ones(rows),
            readable=jnp.ones(rows, bool),
            frequencies=jnp.ones(classes) / classes,
            offsets=jnp.zeros((classes, width)),
            gap=jnp.zeros(()),
        )

    @property
    def doubted_shots(self) -> Any:
        return self.shot_scores < MIN_SHOT_SCORE


def about_the_web(
    evidence: Evidence, features: np.ndarray, roster: Roster, settings: ConfigDict, seed: int
) -> Evidence:
    """The shots pick each folder's looks, and those make held-out prototypes. features [N, D]."""
    labels, shots = roster.labels, roster.trusted & evidence.readable
    web = np.flatnonzero(evidence.readable & ~roster.trusted)
    off_topic = np.zeros(len(roster), bool)
    off_topic[web] = ~roster.verified[web] & looks.off_topic(
        features[web],
        labels[web],
        features[shots],
        labels[shots],
        roster.classes,
        settings.looks,
        seed,
    )
    counts = (roster.included & ~off_topic)[web, None]
    shares = np.eye(roster.classes, dtype=np.float32)[labels[web]] * counts
    similarities = np.zeros((len(roster), roster.classes), np.float32)
    similarities[web], distances = whitening.held_out_similarities(
        features[web], shares, whitening.stratified_folds(labels[web], seed), settings.ridge
    )
    typicality, sizes = np.zeros(len(roster), np.float32), shares.sum(axis=0)
    typicality[web] = whitening.typicality(similarities[web], distances)
    judged = (sizes[labels] >= MIN_FOLDER) & calibration.can_judge(similarities[web], labels[web])
    return evidence.replace(
        similarities=similarities,
        typicality=typicality,
        off_topic=off_topic,
        open_to_doubt=~roster.verified & (off_topic | judged),
        frequencies=(sizes + 1) / np.sum(sizes + 1),
    )


def about_the_shots(
    evidence: Evidence,
    web: whitening.Moments,
    views: np.ndarray,
    rows: np.ndarray,
    roster: Roster,
    settings: ConfigDict,
) -> tuple[Evidence, anchoring.Anchors]:
    """Judges each shot by the others, and anchors on those that pass. views [S, V, D], rows [S]."""

    def anchor(chosen: np.ndarray) -> anchoring.Anchors:
        return anchoring.anchor(
            web,
            views[chosen],
            labels[chosen],
            ridge=settings.ridge,
            shift=settings.shift,
            nuisance=settings.nuisance,
            shot_weight=settings.shot_weight,
        )

    labels, shots = roster.labels[rows], unit_rows(views.mean(axis=1))
    similarities, scores = np.array(evidence.similarities), np.ones(len(roster), np.float32)
    folds = whitening.stratified_folds(labels, seed=0)
    for fold in np.unique(folds):
        similarities[rows[folds == fold]] = anchor(folds != fold).similarities(shots[folds == fold])
    judged = rows[web.counts[labels] >= MIN_FOLDER]
    scores[judged] = anchoring.shot_scores(similarities[judged], roster.labels[judged])
    evidence = evidence.replace(similarities=similarities, shot_scores=scores)
    anchors = anchor(~evidence.doubted_shots[rows])
    return evidence.replace(offsets=anchors.offsets, gap=anchors.gap), anchors
