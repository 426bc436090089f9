"""Generated features: classes around a common direction, with real photos shifted from the web."""

import dataclasses

import numpy as np

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.recipe.judging import decide
from fopro_jax.recipe.learning import learn
from fopro_jax.recipe.rows import Encoded, Rows


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype(np.float32)


class World:
    """`spread` is the scatter in a class, and `gap` how far its photos lie from its folder."""

    def __init__(self, classes=8, seed=0, width=192, spread=1.0, gap=0.5):
        self.rng, self.classes = np.random.default_rng(seed), classes
        self.width, self.spread = width, spread
        self.common, self.means = self.directions(), self.directions(classes)
        self.real_means = self.means + gap * (self.directions() + self.directions(classes))

    def directions(self, *shape):
        return unit(self.rng.normal(size=(*shape, self.width)))

    def around(self, means):
        return unit(self.common + means + self.spread * self.directions(len(means)))

    def web(self, shown):
        """A picture of each of these classes. OUTLIER is one of anything at all."""
        is_junk = (shown == OUTLIER)[:, None]
        return self.around(np.where(is_junk, self.directions(len(shown)), self.means[shown]))

    def photos(self, labels):
        return self.around(self.real_means[labels])

    def names(self, error=0.5):
        """As with SigLIP 2, a name's cosine with its own pictures leads by about 0.1."""
        return 0.2 * unit(self.means + error * self.directions(self.classes)) + 0.15 * self.common

    def each(self, count):
        return np.repeat(np.arange(self.classes), count)

    def spoil(self, labels, flips=0.2, junk=0.1):
        """What files with these labels truly show."""
        draws = self.rng.random(len(labels))
        others = (labels + self.rng.integers(1, max(self.classes, 2), len(labels))) % self.classes
        return np.select([draws < flips, draws < flips + junk], [others, OUTLIER], labels)

    def rows(self, web, labels, shots=0, pool=None):
        """`shots` is a count for every class, or the photos' labels."""
        trusted = self.each(shots) if np.isscalar(shots) else shots
        pool = web[:0] if pool is None else pool
        roster = Roster.create(labels, trusted, self.classes, len(pool))
        return Rows(
            features=np.vstack([web, self.photos(trusted), pool]),
            widths=(self.width,),
            roles=roster.roles,
            labels=roster.labels,
            answers=roster.answers,
            counts=roster.included,
            were_unlabelled=roster.given == OUTLIER,
            in_scene=np.zeros(len(roster), bool),
            has_trained=np.zeros(len(roster), bool),
            classes=self.classes,
        )

    def scrape(self, files=40, shots=0, pool=None):
        labels = self.each(files)
        return self.rows(self.web(self.spoil(labels)), labels, shots, pool)

    def exam(self, count=60):
        labels = self.each(count)
        return self.photos(labels), labels


def encoded(rows, names=None, unwanted=None, **rest):
    if names is None:
        names = np.zeros((rows.classes, sum(rows.widths)), np.float32)
    unwanted, readable = names[:0] if unwanted is None else unwanted, np.ones(len(rows), bool)
    return Encoded(rows.features, np.array(rows.widths), readable, names, unwanted, **rest)


def run(rows, names=None, class_weights=None, **rest):
    """The verdicts on the web rows, and what was fitted. `rest` are fields of `Encoded`."""
    weights = np.ones(rows.classes) if class_weights is None else class_weights
    beliefs, fitted = learn(rows, encoded(rows, names, **rest), weights)
    return decide(beliefs), fitted


def verdicts(rows, names=None, unwanted=None):
    return run(rows, names, unwanted=unwanted)[0]


def fit(rows, names=None, class_weights=None, **rest):
    return run(rows, names, class_weights, **rest)[1]


def accuracy(head, features, labels):
    return np.mean(head.answer(features)[0].argmax(axis=1) == labels)


def f1(flagged, wrong):
    return 2 * np.sum(flagged & wrong) / (flagged.sum() + wrong.sum())


def answering(rows, places, answers):
    said = rows.answers.copy()
    said[places] = answers
    return dataclasses.replace(rows, answers=said, counts=rows.counts & (said != OUTLIER))
