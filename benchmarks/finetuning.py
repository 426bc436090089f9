"""`--config finetune` beside the default, from images. See tasks.py for tasks.

python -m benchmarks.finetuning TASK... [--shots 0 4 16] [--strangers TASK...] [--set KEY=VALUE...]

`--set` changes the fine-tune, for an ablation. Each row trains once, which takes minutes.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np

import fopro_jax as fopro
from benchmarks.tasks import header, row
from fopro_jax.cache import cache_compilations
from fopro_jax.cpu import reuse_freed_memory
from fopro_jax.formats.tables import read_table
from fopro_jax.studies.truth import score_flags

_STRANGERS = 100


def verdicts(run, task):
    """F1, the share of right files flagged, and the scores' calibration error."""
    table = read_table(task / "truth.csv", ("path", "given_label", "true_label", "kind"))
    truth = {x["path"]: x for _, x in table if x["kind"] != "unknown"}
    table = read_table(run / "labels.csv", ("path", "verdict", "score"))
    pairs = [(x, truth[x["path"]]) for _, x in table if x["path"] in truth]
    if not pairs:
        return [np.nan] * 3
    flagged = np.array([found["verdict"] != "keep" for found, _ in pairs])
    scores = np.array([float(found["score"] or 0) for found, _ in pairs])
    wrong = np.array([true["true_label"] != true["given_label"] for _, true in pairs])
    figures = score_flags(flagged, scores, wrong, np.array([true["kind"] for _, true in pairs]))
    f1 = figures["f1"] if wrong.any() else np.nan
    return [f1, flagged[~wrong].mean(), figures["calibration_error"]]


def compare(task, shots, settings, strangers, run):
    sources = task / "web", task / "real" if shots else None, task / "test"
    default = fopro.train(*sources, workdir=run, shots=shots or None)
    before, config = verdicts(run, task), fopro.load_config("finetune", settings)
    tuned = fopro.train(*sources, workdir=run, shots=shots or None, config=config)
    after, advice = verdicts(run, task), default["finetune"]
    answers = fopro.load(run).predict(strangers) if strangers else []
    row(
        task.name,
        shots,
        [default["test_accuracy"], tuned["test_accuracy"]],
        tuned.get("estimated_accuracy", ""),
        *map(list, zip(before, after, strict=True)),
        np.mean([one.is_unknown for one in answers]) if answers else "",
        f"{'Likely' if advice['likely_to_help'] else 'Unlikely'}, {advice['minutes']} min",
        f"{tuned['seconds']:.0f} s",
    )


if __name__ == "__main__":
    reuse_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--shots", nargs="+", type=int, default=[4])
    parser.add_argument("--strangers", nargs="+", type=Path, default=[], help="other tasks")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    cache_compilations()
    logging.getLogger("fopro_jax").setLevel(logging.WARNING)
    changes = dict(x.split("=") for x in args.set)
    header(
        *("Task", "K", "Accuracy, default / finetune", "Estimate", "F1", "Right files flagged"),
        *("Calibration error", "Strangers unknown", "Advice", "Time after the default"),
    )
    for task in args.tasks:
        others = [sorted(x.glob("test/*/*")) for x in args.strangers if x != task]
        files = [
            file for one in others for file in one[:: 1 + len(one) * len(others) // _STRANGERS]
        ]
        for shots in args.shots:
            with tempfile.TemporaryDirectory() as folder:
                compare(task, shots, changes, files, Path(folder, "run"))
