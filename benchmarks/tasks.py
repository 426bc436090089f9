"""A task with known answers, encoded once, on which the default recipe runs in seconds.

A task is a folder with web/, real/ and test/. Its truth.csv, if any, has the columns path,
given_label, true_label and kind; files of the kind `unknown` are not scored. `FOLDER:112` sets
the image size. Only features are cached, so no figure outlives a change to the recipe.
"""

import argparse
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fopro_jax.cache import cache_compilations
from fopro_jax.config import load_config
from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.features.frozen import encode_photos, join_features
from fopro_jax.formats.tables import read_table
from fopro_jax.jobs import pipeline
from fopro_jax.jobs.copy_search import search_copies
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.jobs.settings import plan_run
from fopro_jax.recipe import concluding
from fopro_jax.recipe.estimate import Estimate
from fopro_jax.recipe.rows import Encoded
from fopro_jax.studies.truth import calibration_error, score_flags
from fopro_jax.vectors import unit_rows

SIGLIP, DINOV2, CLASS_TOKEN = slice(0, 768), slice(768, None), slice(768, 768 + 384)


class Run(NamedTuple):
    """The first five are about web files, and the next three about test photos."""

    given: np.ndarray
    truth: np.ndarray
    kinds: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    is_known: np.ndarray
    is_right: np.ndarray
    is_rejected: np.ndarray
    calibration_error: float
    estimate: Estimate | None

    @property
    def accuracy(self):
        return self.is_right[self.is_known].mean()

    @property
    def found(self):
        """bool for each web file: wrong, and flagged."""
        return (self.labels != self.given) & (self.truth != self.given) & (self.kinds != "unknown")

    def verdicts(self, among=True):
        """F1, the share of right files flagged, and more. Empty if no file's truth is known."""
        if not (rows := (self.kinds != "unknown") & among).any():
            return {}
        flagged, wrong = (x[rows] != self.given[rows] for x in (self.labels, self.truth))
        figures = score_flags(flagged, self.scores[rows], wrong, self.kinds[rows])
        figures["right_flagged"] = flagged[~wrong].mean()
        return figures if wrong.any() else figures | {"f1": np.nan}


class Task:
    def __init__(self, spec, quick=True, features=None):
        """`features` is a file of them, in place of encoding. No copies are then looked for."""
        folder, _, size = str(spec).partition(":")
        self.folder, self.name = (
            Path(folder),
            Path(folder).name + (f" at {size} px" if size else ""),
        )
        plan = plan_run(
            load_config("default", {"image_size": int(size or 224), "views.quick": quick})
        )
        web, real, test = (self.folder / part for part in ("web", "real", "test"))
        self.config, self.sets = plan.config, open_sets(web, real, {"test": test}, None, 0)
        sets, photos = self.sets, self.sets.tests["test"]
        if features:
            self.encoded, test = read_features(features, sets)
        else:
            logging.getLogger("fopro_jax").setLevel(logging.ERROR)
            request = pipeline.Request(
                plan=plan,
                classifies=True,
                sets=sets,
                roster=sets.roster(),
                meanings=sets.class_names,
            )
            encoders, self.encoded, *_ = pipeline.encode_frozen(request)
            parts = zip(*encode_photos(encoders, photos, "test"), strict=True)
            test = join_features(encoders, list(map(np.stack, parts)))
        search = search_copies(sets, sets.roster(), not features)
        self.roster, self.pictures = search.roster, search.pictures
        is_new = ~search.has_trained("test", photos)
        self.test, self.test_labels = test[is_new], photos.labels[is_new]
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
        groups=None,
        answers=None,
        pool=(),
        channels=None,
        **changes,
    ):
        """The recipe as `fopro train` runs it.

        Args:
            web: bool for each web file: those that the scrape holds.
            groups: For each class of the run, the task's classes that it is made of. It takes the
                name of the first.
            pool: Test photos to give as unlabelled.
            channels: Of one encoder, to use alone.
            changes: To the fields of `Encoded`.
        """
        encoded, test, extra = self.encoded._replace(**changes), self.test, len(pool)
        groups = [[k] for k in range(self.roster.classes)] if groups is None else groups
        to = np.full(self.roster.classes + 1, OUTLIER)
        for label, members in enumerate(groups):
            to[members] = label
        present = self.shots(shots, seed)
        present[self.roster.web] = web
        present &= to[self.roster.labels] != OUTLIER
        channels = channels or slice(None)
        features = np.vstack([encoded.features[:], test[list(pool)].astype(np.float16)])
        features = features[:, channels]
        encoded = encoded._replace(
            features=features,
            widths=encoded.widths if channels == slice(None) else np.array(features.shape[1:]),
            readable=np.append(encoded.readable & present, np.ones(extra, bool)),
            names=encoded.names[[members[0] for members in groups], channels],
            unwanted=encoded.unwanted[:, channels],
            blanks=encoded.blanks.reshape(-1, test.shape[1])[:, channels],
        )
        given, trusted = (np.maximum(to[x], 0) for x in (self.given, self.sets.shots.labels))
        roster = Roster.create(given, trusted, len(groups), extra)
        roster.included[: len(self.roster)] = self.roster.included
        pictures = np.append(self.pictures, self.pictures.max() + 1 + np.arange(extra))
        judgement, fitted, *_ = concluding.conclude(
            encoded, roster.corrected(answers or {}), pictures
        )
        logits, strangeness = fitted.head.answer(test[:, channels])
        is_right, count = logits.argmax(axis=1) == to[self.test_labels], len(given)
        is_known = to[self.test_labels] != OUTLIER
        confidence = softmax(logits, axis=1).max(axis=1)
        return Run(
            given=given,
            truth=to[self.truth],
            kinds=np.where(present[:count], self.kinds, "unknown"),
            labels=judgement.labels[:count],
            scores=judgement.scores[:count],
            is_known=is_known,
            is_right=is_right,
            is_rejected=strangeness > 0,
            calibration_error=calibration_error(confidence[is_known], is_right[is_known]),
            estimate=fitted.estimate,
        )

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


def read_features(file, sets):
    """An .npz file's features of the roster's rows, as `Encoded`, and of the test photos."""
    with np.load(file) as arrays:

        def features(split, images):
            rows = np.searchsorted(arrays[f"{split}_paths"], images.paths)
            assert arrays[f"{split}_paths"][rows].tolist() == list(images.paths)
            siglip, dinov2 = (
                arrays[f"{split}_{x}"][rows].astype("f") for x in ("siglip", "dinov2")
            )
            return np.hstack([unit_rows(siglip), unit_rows(dinov2.mean(axis=1))])

        rows = np.vstack([features("web", sets.web), features("real", sets.shots)])
        test, names = features("test", sets.tests["test"]), arrays["name_vectors"].astype("f")
        names = names[[arrays["class_names"].tolist().index(name) for name in sets.class_names]]
    names = np.pad(unit_rows(names.mean(axis=1)), ((0, 0), (0, 1152)))
    rest = np.array([768, 1152]), np.ones(len(rows), bool), names, names[:0]
    return Encoded(rows.astype(np.float16), *rest), test


def run_studies(description, *studies):
    """The command line of a benchmark whose studies each take the tasks and a number of draws."""
    names = [study.__name__ for study in studies]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--study", nargs="+", choices=names, default=names)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--features", type=Path, help="a folder of TASK.npz, in place of encoding")
    parser.add_argument("--full-detail", action="store_true", help="turn off views.quick")
    args = parser.parse_args()
    cache_compilations()
    tasks = [
        Task(spec, not args.full_detail, args.features and args.features / f"{Path(spec).name}.npz")
        for spec in args.tasks
    ]
    for name in args.study:
        studies[names.index(name)](tasks, args.draws)


def text(cell):
    """Fractions print as per cent, and a list of them with slashes between."""
    if isinstance(cell, list | np.ndarray):
        return " / ".join(map(text, cell))
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else f"{100 * cell:.1f}"
    return str(cell)


def row(*cells):
    """Of a Markdown table."""
    print("| " + " | ".join(map(text, cells)) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    print("|" + "---|" * len(titles))
