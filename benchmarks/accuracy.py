"""The default recipe's accuracy and verdicts, beside the alternatives'. See tasks.py for tasks.

python -m benchmarks.accuracy leaf_disease vegetables clothing cifar100n
"""

import numpy as np

from benchmarks.alternatives import accuracies, best_cleaning
from benchmarks.tasks import header, row, run_studies

SHOTS = 0, 1, 4, 16


def accuracy(tasks, draws):
    """Both sides get the same draws of the trusted photos."""
    header("Task", "Ours, K = 0 / 1 / 4 / 16", "Best alternative", "Which", "Ours, first draw")
    table = []
    for task in tasks:
        ours, first, best, winners = [], [], [], []
        for shots in SHOTS:
            seeds = range(draws if 0 < shots < SHOTS[-1] else 1)
            runs = [task.run(shots, seed).accuracy for seed in seeds]
            others = [accuracies(task, shots, seed) for seed in seeds]
            ours.append(np.mean(runs))
            first.append(runs[0])
            best.append(np.mean([max(draw.values()) for draw in others]))
            winners.append(max(others[0], key=lambda name: sum(draw[name] for draw in others)))
        row(task.name, ours, best, winners, first)
        table.append([ours, best, first])
    ours, best, first = np.mean(table, axis=0)
    row("Mean", ours, best, "", first)


def verdicts(tasks, draws):
    titles = "Right files flagged", "Calibration error, K=4", "Right relabels, K=4"
    header("Task", "cleanlab's F1", "F1, K = 0 / 1 / 4", *titles)
    for task in (task for task in tasks if task.is_scored.any()):
        *_, last = runs = [task.run(shots) for shots in SHOTS[:-1]]
        figures = [run.verdicts() for run in runs]
        moved = task.is_scored & (last.labels >= 0) & (last.labels != task.given)
        row(
            task.name,
            best_cleaning(task)["f1"] if (task.truth != task.given).any() else "",
            *([one[key] for one in figures] for key in ("f1", "right_flagged")),
            figures[-1]["calibration_error"],
            f"{np.sum(last.labels[moved] == task.truth[moved])} of {moved.sum()}",
        )


if __name__ == "__main__":
    run_studies(__doc__, accuracy, verdicts)
