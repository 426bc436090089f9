"""A task with known answers, encoded once, on which the default recipe runs in seconds.

A task is a folder with web/, real/ and test/. Its truth.csv, if any, has the columns path,
given_label, true_label and kind; files of the kind `unknown` are not scored. `FOLDER:112` sets
the image size. Only features are cached, so no figure outlives a change to the recipe.
"""

import dataclasses
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.cache import cache_compilations
from fopro_jax.config import load_config
from fopro_jax.data.roster import OUTLIER, Role
from fopro_jax.features.frozen import encode_photos
from fopro_jax.formats.tables import read_table
from fopro_jax.jobs import pipeline
from fopro_jax.jobs.default_recipe import conclude
from fopro_jax.jobs.encoding import Chunk
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.jobs.kept_corrections import obey
from fopro_jax.jobs.settings import complete
from fopro_jax.jobs.skimming import skim
from fopro_jax.model.seen import Seen
from fopro_jax.recipe.anchoring import Settings
from fopro_jax.recipe.guessing import guessing_pays
from fopro_jax.studies.truth import calibration_error, score_flags
from fopro_jax.vectors import side_by_side

SIGLIP, DINOV2, CLASS_TOKEN = slice(0, 768), slice(768, None), slice(768, 768 + 384)


class Run(NamedTuple):
    """`labels` and `scores` are the verdicts on the web files; the rest is about test photos."""

    labels: np.ndarray
    scores: np.ndarray
    is_right: np.ndarray
    calibration_error: float
    estimate: float

    @property
    def accuracy(self):
        return self.is_right.mean()


class Task:
    def __init__(self, spec, quick=True):
        logging.getLogger("fopro_jax").setLevel(logging.ERROR)
        cache_compilations()
        folder, _, size = spec.partition(":")
        self.folder, self.name = (
            Path(folder),
            Path(folder).name + (f" at {size} px" if size else ""),
        )
        settings = {"image_size": int(size or 224), "views.quick": quick}
        self.config = complete(load_config("default", settings))
        web, real, test = (self.folder / part for part in ("web", "real", "test"))
        self.sets = sets = open_sets(web, real, {"test": test}, None, 0)
        self.roster, self.copies, sketches = pipeline.hold_out_copies(sets, sets.roster())
        request = pipeline.Request(
            classifies=True,
            config=self.config,
            sets=sets,
            answers={},
            meanings=sets.class_names,
            unwanted=(),
        )
        encoders, self.encoded = pipeline.encode(request, skims=False)
        photos = sets.tests["test"]
        photos = photos.take(
            ~Seen.of([], sketches[np.flatnonzero(self.roster.included)]).among(photos)
        )
        parts = list(map(np.stack, zip(*encode_photos(encoders, photos, "test"), strict=True)))
        self.test, self.test_labels = side_by_side(parts), photos.labels
        self.given, self.kinds, self.truth = sets.web.labels, *self._read_truth()
        self.is_scored = self.kinds != "unknown"

    def shots(self, count, seed):
        """bool[N]: the trusted rows that `--shots` takes. Seed 0 takes the first by name."""
        taken = set(self.sets.shots.shots(count, seed or None).paths)
        return self.roster.trusted & np.array([path in taken for path in self.sets.catalogue.paths])

    def run(
        self,
        shots,
        seed=0,
        *,
        web=True,
        answers=None,
        pool=(),
        channels=None,
        settings=None,
        **changes,
    ):
        """The recipe as `fopro train` runs it.

        Args:
            web: bool for each web file: those that the scrape holds.
            pool: Test photos to give as unlabelled.
            channels: Of one encoder, to use alone.
            changes: To the fields of `Encoded`.
        """
        encoded, roster, catalogue = (
            self.encoded._replace(**changes),
            self.roster,
            self.sets.catalogue,
        )
        present, test, extra = self.shots(shots, seed), self.test, len(pool)
        present[roster.web] = web
        encoded = encoded._replace(
            features=np.vstack([encoded.features[:], test[list(pool)].astype(np.float16)]),
            readable=np.append(encoded.readable & present, np.ones(extra, bool)),
        )
        if self._skims(encoded, channels):
            self._skim(encoded)
        if channels:
            features, test = encoded.features[:, channels], test[:, channels]
            encoded = encoded._replace(
                features=features,
                widths=np.array(features.shape[1:]),
                acuity=encoded.acuity[[int(channels is DINOV2)]],
                names=encoded.names[:, channels],
                unwanted=encoded.unwanted[:, channels],
            )
        additions = {"labels": 0, "roles": Role.UNLABELLED, "verified": False, "included": True}
        roster = dataclasses.replace(
            roster,
            **{
                key: np.pad(getattr(roster, key), (0, extra), constant_values=value)
                for key, value in additions.items()
            },
        )
        contents = [*catalogue.contents, *map(str, range(extra))]
        catalogue = dataclasses.replace(
            catalogue,
            roles=roster.roles,
            labels=np.append(catalogue.labels, np.full(extra, OUTLIER)),
            read_contents=lambda: contents,
        )
        conclusion, fitted = conclude(
            *(encoded, catalogue, obey(roster, answers or {}), answers or {}, self.copies.groups),
            Settings(**self.config.calibrated.to_dict() | (settings or {})),
            classifies=True,
        )
        chances = softmax(fitted.head.answer(test)[0], axis=1)
        is_right, count = chances.argmax(axis=1) == self.test_labels, len(self.given)
        return Run(
            labels=conclusion.judgement.labels[:count],
            scores=conclusion.judgement.scores[:count],
            is_right=is_right,
            calibration_error=calibration_error(chances.max(axis=1), is_right),
            estimate=conclusion.metrics.get("estimated_accuracy", np.nan),
        )

    def _skims(self, encoded, channels):
        web = encoded.readable[: len(self.given)]
        may_skim = self.config.views.quick and not channels and not len(encoded.unwanted)
        return may_skim and guessing_pays(self.given[web])

    def _skim(self, encoded):
        """Guesses those of SigLIP's features that a run would not have encoded."""
        count, known = len(self.roster), encoded.features[:, SIGLIP].copy()
        encoded.features[: len(self.given), SIGLIP] = 0
        skim(
            encoded._replace(features=encoded.features[:count], readable=encoded.readable[:count]),
            *(self.sets.catalogue, self.sets.roster(), self.copies.groups),
            lambda rows, title: [Chunk(known[rows], np.ones(len(rows), bool))],
        )

    def score(self, flagged, scores, among=True):
        rows = self.is_scored & among
        wrong = self.truth != self.given
        return score_flags(flagged[rows], scores[rows], wrong[rows], self.kinds[rows])

    def f1(self, run, among=True):
        return self.score(run.labels != self.given, run.scores, among)["f1"]

    def _read_truth(self):
        file, known = self.folder / "truth.csv", {}
        if file.exists():
            known = {
                row["path"]: row for _, row in read_table(file, ("path", "kind", "true_label"))
            }
        rows = [
            known.get(path, {"kind": "unknown", "true_label": ""}) for path in self.sets.web.paths
        ]
        label_of = {name: label for label, name in enumerate(self.sets.class_names)}
        truth = [label_of.get(row["true_label"], OUTLIER) for row in rows]
        return np.array([row["kind"] for row in rows]), np.array(truth)


def row(*cells):
    """Of a Markdown table. Fractions print as per cent."""
    texts = (
        f"{100 * cell:.1f}" if isinstance(cell, float | np.floating) else str(cell)
        for cell in cells
    )
    print("| " + " | ".join(texts) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|" + "---|" * len(titles))
