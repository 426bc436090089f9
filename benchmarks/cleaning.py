"""How well the default recipe finds wrong files, beside cleanlab. tasks.py says what a task is.

python -m benchmarks.cleaning vegetables cifar100n clothing cifar10n:112 office31:112
"""

import argparse

import numpy as np

from benchmarks.alternatives import best_cleaning
from benchmarks.tasks import Task, header, row


def comparison(tasks):
    header(
        "Task",
        "cleanlab's F1",
        "F1, K=0",
        "K=1",
        "K=4",
        "Right relabels",
        "Calibration error",
        "Bad query found, K=0 / 4",
    )
    for task in tasks:
        runs = [task.run(shots) for shots in (0, 1, 4)]
        none, one, four = (task.score(run.labels != task.given, run.scores) for run in runs)
        labels = runs[-1].labels
        moved = task.is_scored & (labels >= 0) & (labels != task.given)
        relabels = f"{np.sum(labels[moved] == task.truth[moved])} of {moved.sum()}"
        found = " / ".join(
            f"{100 * x['bad_query_flagged']:.0f}" for x in (none, four) if "bad_query_flagged" in x
        )
        row(
            task.name,
            best_cleaning(task)["f1"],
            none["f1"],
            one["f1"],
            four["f1"],
            relabels,
            four["calibration_error"],
            found,
        )


def steadiness(tasks, draws):
    header(
        "Task",
        "Right files alone: flagged, K=0",
        "K=4",
        "Verdicts changed by 5% more files",
        "F1 with 60 corrections, K=0",
    )
    for task in tasks:
        clean, whole = task.kinds == "clean", task.run(4)
        flagged = [
            np.mean((task.run(shots, web=clean).labels != task.given)[clean]) for shots in (0, 4)
        ]
        changed, taught = [], []
        for rng in map(np.random.default_rng, range(draws)):
            old = rng.random(len(clean)) < 1 / 1.05
            changed.append(np.mean((task.run(4, web=old).labels != whole.labels)[old]))
            asked = np.sort(rng.choice(np.flatnonzero(task.is_scored), 60, replace=False))
            answers = dict(zip(asked.tolist(), task.truth[asked].tolist(), strict=True))
            taught.append(task.f1(task.run(0, answers=answers), ~np.isin(range(len(clean)), asked)))
        row(
            task.name,
            *flagged,
            *(", ".join(f"{100 * x:.1f}" for x in each) for each in (changed, taught)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    tasks = list(map(Task, args.tasks))
    comparison(tasks)
    steadiness(tasks, args.draws)
