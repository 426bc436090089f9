"""The default recipe beside DINOv2 + cleanlab, in accuracy and in finding wrong files.

    python benchmarks/accuracy.py office31 clothing cifar10n --image-size 112

A task is a folder with web/, real/, test/ and truth.csv. Seed 0 takes each class's first shots,
and other seeds draw them. Results are kept in --workdir, so a second study reuses the first's.
"""

import argparse
import dataclasses
import functools
import hashlib
import json
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import cleanlab_baseline as baseline
import numpy as np

from fopro_jax.cache import cache_compilations
from fopro_jax.config import load_config
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.sources import open_source
from fopro_jax.encoders.registry import create_encoder, load_variables, weights_fingerprint
from fopro_jax.features.embedder import Embedder
from fopro_jax.formats.tables import read_table
from fopro_jax.jobs.train import train
from fopro_jax.studies.truth import score_cleaning, score_flags

Result = dict[str, float]
CLEANING = ("f1", "junk_flagged", "bad_query_flagged", "calibration_error")
ABLATIONS = {
    "The whole recipe": {},
    "No mean patches": {"encoder.name": "dinov2_small_cls"},
    "No whitening": {"calibrated.ridge": 1e4},
    "No looks": {"calibrated.looks": 1},
    "No look-alike slips": {"calibrated.max_look_alike": 0},
    "No junk bonus": {"calibrated.junk_bonus": 0},
    "No common shift": {"calibrated.shift": False},
    "No nuisance directions": {"calibrated.nuisance": 0},
    "No pull to own shots": {"calibrated.shot_weight": 0},
    "Prototypes as the classifier": {"calibrated.classifier_rate": 0},
    "One view": {"views.test": "centre", "views.shots": "centre"},
}


@dataclasses.dataclass
class Task:
    """With `true_labels`, the web images carry their true labels and the junk is left out."""

    folder: Path
    image_size: int
    workdir: Path
    true_labels: bool = False

    def __post_init__(self) -> None:
        self.web = open_source(self.folder / "web")
        names = self.web.class_names
        self.real, self.test = (open_source(self.folder / part, names) for part in ("real", "test"))
        table = read_table(self.folder / "truth.csv", ("path", "kind"), optional=("true_label",))
        by_path = {row["path"]: row for _, row in table}
        truth = [by_path[path] for path in self.web.paths]
        self.kinds = np.array([row["kind"] for row in truth])
        labels = [names.index(row["true_label"]) if row.get("true_label") else -1 for row in truth]
        self.truth = np.array(labels, np.int32)
        if self.true_labels:
            self.web = dataclasses.replace(self.web, labels=self.truth).take(self.truth >= 0)

    def ours(self, shots: int | None, seed: int, changes: dict | None = None) -> Result:
        settings = {"image_size": self.image_size, "seed": seed, "shot_seed": seed}
        config = load_config("default", settings | (changes or {}))

        def measure() -> Result:
            with tempfile.TemporaryDirectory() as run:
                metrics = train(
                    self.web, self.real, self.test, shots=shots, workdir=run, config=config
                )
                result = {"flagged": 1 - metrics["verdicts"]["keep"] / len(self.web)}
                if not self.true_labels:
                    result = score_cleaning(Path(run, "labels.csv"), self.folder / "truth.csv")
            return result | {"accuracy": metrics["test_accuracy"]}

        return self._kept(measure, "ours", shots, config.to_dict())

    def theirs(self, shots: int | None, seed: int) -> Result:
        """With true labels this is a linear probe: nothing is dropped."""

        def measure() -> Result:
            sets = (self.web, self.real.shots(shots, seed or None), self.test)
            web, trusted, test = baseline.standardise(*map(self._class_tokens, sets))
            flagged, scores = baseline.find_wrong_files(web, seed)
            result = {"flagged": float(flagged.mean())}
            if not self.true_labels:
                result = score_flags(flagged, scores, self.truth != web.labels, self.kinds)
            kept = ~flagged | self.true_labels
            return result | {"accuracy": baseline.accuracy(web, kept, trusted, test)}

        return self._kept(measure, "theirs", shots, seed)

    def _class_tokens(self, images: ImageSet) -> baseline.Labelled:
        features, _ = dinov2(self.image_size).embed(images, ["centre"], "class tokens")
        return baseline.Labelled(np.array(features[:, 0, :384], np.float32), images.labels)

    def _kept(self, measure: Callable[[], Result], *settings: object) -> Result:
        key = json.dumps([str(self.folder.resolve()), self.image_size, self.true_labels, *settings])
        file = self.workdir / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if not file.exists():
            self.workdir.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(measure()))
        return json.loads(file.read_text())


@functools.cache
def dinov2(image_size: int) -> Embedder:
    """Its first 384 features are the class token, which the tests hold equal to PyTorch's."""
    name = "dinov2_small"
    encoder = create_encoder(name)
    return Embedder(
        encoder=encoder,
        variables=load_variables(name, "pretrained", image_size=image_size),
        stop=encoder.num_blocks,
        image_size=image_size,
        crop_fraction=1.0,
        fingerprint=weights_fingerprint(name, "pretrained", 0),
    )


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: object) -> None:
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def percent(results: list[Result], key: str, spread: bool = False) -> str:
    values = 100 * np.array([result[key] for result in results if key in result])
    if not len(values):
        return ""
    return f"{values.mean():.1f}" + (
        f" ± {values.std(ddof=1):.1f}" if spread and len(values) > 1 else ""
    )


def comparison(tasks: list[Task], seeds: range) -> None:
    header("Task", "Method", "K=1", "K=4", "F1", "Junk", "Bad query", "Calibration error")
    totals: dict[str, list[list[Result]]] = {"Baseline": [[], []], "FoPro": [[], []]}
    for task in tasks:
        for name, run in (("Baseline", task.theirs), ("FoPro", task.ours)):
            one, four = ([run(shots, seed) for seed in seeds] for shots in (1, 4))
            accuracies = (percent(results, "accuracy", spread=True) for results in (one, four))
            row(task.folder.name, name, *accuracies, *(percent(four, key) for key in CLEANING))
            totals[name][0] += one
            totals[name][1] += four
    for name, (one, four) in totals.items():
        accuracies = (percent(results, "accuracy") for results in (one, four))
        row("Mean", name, *accuracies, *(percent(four, key) for key in CLEANING))


def shots_study(tasks: list[Task], seeds: range) -> None:
    header("Task", "Baseline, K=0", "K=0", "K=1", "K=2", "K=4", "All")
    for task in tasks:
        # No shots and all shots leave nothing to draw.
        runs = [[task.ours(k, seed) for seed in (seeds if k else [0])] for k in (0, 1, 2, 4, None)]
        runs.insert(0, [task.theirs(0, 0)])
        row(task.folder.name, *(percent(results, "accuracy", spread=True) for results in runs))


def clean_study(tasks: list[Task], seeds: range) -> None:
    header("Task", "Linear probe, K=4", "FoPro, K=4", "cleanlab flags", "FoPro flags")
    for task in (dataclasses.replace(task, true_labels=True) for task in tasks):
        both = [[run(4, seed) for seed in seeds] for run in (task.theirs, task.ours)]
        row(
            task.folder.name,
            *(percent(runs, key) for key in ("accuracy", "flagged") for runs in both),
        )


def ablation(tasks: list[Task], seeds: range) -> None:
    """Means over the tasks, at K=4."""
    header("Variant", "Accuracy", "F1", "Junk", "Bad query", "Calibration error")
    for name, changes in ABLATIONS.items():
        results = [task.ours(4, seed, changes) for task in tasks for seed in seeds]
        row(name, *(percent(results, key) for key in ("accuracy", *CLEANING)))


STUDIES = {
    "comparison": comparison,
    "shots": shots_study,
    "clean": clean_study,
    "ablation": ablation,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--study", choices=STUDIES, default="comparison")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workdir", type=Path, default=Path("runs/accuracy"))
    args = parser.parse_args()
    logging.getLogger("fopro_jax").setLevel(logging.WARNING)
    cache_compilations()
    tasks = [Task(folder, args.image_size, args.workdir) for folder in args.tasks]
    STUDIES[args.study](tasks, range(args.seeds))
