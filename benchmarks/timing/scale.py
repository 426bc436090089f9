"""Judging and fitting from stored features, up to a million files. The features are generated."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import race
from fopro_jax.cache import cache_compilations
from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.formats.disk_rows import DiskRows
from fopro_jax.jobs.encoding import load_encoded, save_encoded
from fopro_jax.recipe.concluding import conclude
from fopro_jax.recipe.rows import Encoded
from fopro_jax.recipe.streaming import padded, slices
from fopro_jax.review.class_summaries import photo_needs
from fopro_jax.review.layout import Layout
from fopro_jax.vectors import unit_rows

# Files and classes. The second is a tenth of the last, and the third has its files a class.
SIZES = (3000, 30), (100_000, 1000), (100_000, 100), (1_000_000, 1000)
_WIDTHS, _PHOTOS, _TESTS, _CHUNK = (768, 1152), 4, 4000, 2048
_FAMILY, _LOOKS, _STRANGERS, _STYLES = 5, 3, 2000, 32
# Of web files. One trusted photo in 100 is wrong too.
_FLIPPED, _STRAY, _OFF_TOPIC, _WRONG_PHOTOS = 0.16, 0.07, 0.05, 100


class World:
    """Classes come in families of look-alikes, and each has a few looks and an off-topic one.

    A picture shows its subject more or less clearly, in a style that has nothing to do with it.
    """

    def __init__(self, classes):
        self.rng, self.classes = np.random.default_rng(0), classes
        self.means = unit_rows(
            self.directions(classes)[np.arange(classes) // _FAMILY] + 0.5 * self.directions(classes)
        )
        looks = np.repeat(self.means, _LOOKS, axis=0) + 0.5 * self.directions(classes * _LOOKS)
        off_topic = 0.5 * self.means + self.directions(classes)
        self.subjects = unit_rows(np.vstack([looks, off_topic, self.directions(_STRANGERS)]))
        self.common, self.styles = self.directions(1), 0.12 * self.directions(_STYLES)
        self.gaps = 0.25 * (self.directions(1) + self.directions(len(self.subjects)))

    def directions(self, count):
        return unit_rows(self.rng.standard_normal((count, sum(_WIDTHS)), np.float32))

    def names(self):
        """As with SigLIP 2, a name's cosine with its own pictures leads by about 0.1."""
        vague = (self.means + 1.5 * self.directions(self.classes))[:, : _WIDTHS[0]]
        return np.pad(0.5 * unit_rows(vague), ((0, 0), (0, _WIDTHS[1])))

    def looks(self, labels):
        return labels * _LOOKS + self.rng.integers(0, _LOOKS, len(labels))

    def scrape(self, labels):
        """The class that each file truly shows, or OUTLIER, and its subject."""
        count, rng = len(labels), self.rng
        akin = labels - labels % _FAMILY + (labels + rng.integers(1, _FAMILY, count)) % _FAMILY
        others = np.where(rng.random(count) < 0.5, akin, rng.integers(0, self.classes, count))
        kinds = np.searchsorted(np.cumsum([_FLIPPED, _STRAY, _OFF_TOPIC]), rng.random(count))
        truth = np.choose(kinds, [others % self.classes, OUTLIER, OUTLIER, labels])
        junk = np.where(kinds == 1, self.classes + rng.integers(0, _STRANGERS, count), labels)
        return truth, np.where(truth == OUTLIER, self.classes * _LOOKS + junk, self.looks(truth))

    def pictures(self, subjects, *, real):
        """Chunks of their features."""
        table, rng = jax.device_put(self.subjects + real * self.gaps), self.rng
        for rows in slices(len(subjects), _CHUNK):
            noise = rng.bit_generator.random_raw(_CHUNK * sum(_WIDTHS) // 8).view(np.int8)
            clarity = rng.beta(4, 2, (_CHUNK, 1)).astype(np.float32)
            style = rng.standard_normal((_CHUNK, _STYLES), np.float32)
            own = padded(subjects[rows], _CHUNK)
            features = _draw(table, self.common, self.styles, own, clarity, style, noise)
            yield np.asarray(features)[: len(subjects[rows])]


@jax.jit
def _draw(table, common, styles, subjects, clarity, style, noise):
    noise = noise.reshape(_CHUNK, -1) / (74 * sum(_WIDTHS) ** 0.5)  # Of length 1.
    features = common + 0.8 * clarity * table[subjects] + style @ styles + noise
    parts = jnp.split(features, _WIDTHS[:1], axis=1)
    return jnp.hstack([unit_rows(part) for part in parts]).astype(jnp.float16)


def write_task(folder, files, classes):
    """A run's stored features, and the truth about them."""
    world, labels = World(classes), np.arange(files) * classes // files
    (truth, subjects), shots = world.scrape(labels), np.repeat(np.arange(classes), _PHOTOS)
    shown, tests = shots.copy(), np.arange(_TESTS) % classes
    shown[::_WRONG_PHOTOS] = (shots[::_WRONG_PHOTOS] + classes // 2) % classes

    def chunks():
        yield from world.pictures(subjects, real=False)
        yield from world.pictures(world.looks(shown), real=True)

    features, names = DiskRows.collect(chunks(), sum(_WIDTHS), np.float16), world.names()
    readable = np.ones(len(features), bool)
    encoded = Encoded(features, np.array(_WIDTHS), readable, names, names[:0])
    save_encoded(encoded, folder)
    photos = np.vstack(list(world.pictures(world.looks(tests), real=True)))
    np.savez(folder / "truth.npz", labels=labels, truth=truth, photos=photos, tests=tests)


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak: int
    f1: float
    accuracy: float


def judge_and_fit(folder):
    """As a run does, from opening its features to having its verdicts and its classifier."""
    cache_compilations()
    with np.load(folder / "truth.npz") as known:
        labels, truth, photos, tests = known.values()
    classes = labels.max() + 1
    roster = Roster.create(labels, np.repeat(np.arange(classes), _PHOTOS), classes)
    wall, cpu = time.perf_counter(), time.process_time()
    encoded, pictures = load_encoded(folder), np.arange(len(roster))
    judgement, fitted, *_ = conclude(encoded, roster, pictures)
    Layout.of_sample(encoded.features, roster.roles, judgement.labels, classes)
    photo_needs(tuple(map(str, range(classes))), fitted)
    costs = time.perf_counter() - wall, time.process_time() - cpu, race.high_water()
    flagged, wrong = judgement.labels[: len(labels)] != labels, truth != labels
    answers = fitted.head.answer(photos.astype(np.float32))[0].argmax(axis=1)
    f1 = 2 * np.sum(flagged & wrong) / (flagged.sum() + wrong.sum())
    return Outcome(*costs, f1, np.mean(answers == tests))


def measure(scratch, sizes=SIZES):
    outcomes, spawn = {}, multiprocessing.get_context("spawn")
    for size in sizes:
        write_task(scratch, *size)
        # The smallest runs twice, as compiling would otherwise be much of its time.
        for _ in range(1 + (size == SIZES[0])):
            with ProcessPoolExecutor(1, spawn) as fresh:
                outcomes[size] = fresh.submit(judge_and_fit, scratch).result()

    def cells(files, classes, one):
        tenth = outcomes.get((files // 10, classes))
        return [
            *(f"{files:,}", f"{classes:,}", f"{one.seconds:.1f}", f"{one.cpu_seconds:.1f}"),
            f"{one.seconds / tenth.seconds:.1f}x" if tenth else "",
            *(f"{one.peak / 1e9:.2f}", f"{100 * one.f1:.1f}", f"{100 * one.accuracy:.1f}"),
        ]

    race.show(
        "Judging and fitting from stored features, each in a fresh process.",
        ["Files", "Classes", "Seconds", "CPU seconds", "Over a tenth", "Peak GB", "F1", "Accuracy"],
        [cells(*size, one) for size, one in outcomes.items()],
    )
