"""The default recipe's accuracy, beside the alternatives. tasks.py says what a task is.

python -m benchmarks.accuracy leaf_disease vegetables clothing cifar100n --study comparison
"""

import argparse
import contextlib
from unittest import mock

import numpy as np

from benchmarks.tasks import DINOV2, SIGLIP, Task, header, row
from fopro_jax.features.texts import TextEncoder
from fopro_jax.recipe import evidence, fitting, judging, neighbours, slips

SHOTS = (0, 1, 4)


def comparison(tasks, draws):
    """A cell is the mean of the draws, and in brackets each of them."""
    from benchmarks.alternatives import accuracies

    ours, theirs, at_four = {}, {}, []
    for task in tasks:
        for shots in SHOTS:
            seeds = range(draws if shots else 1)
            runs = [task.run(shots, seed) for seed in seeds]
            ours[task, shots] = [run.accuracy for run in runs]
            theirs[task, shots] = [accuracies(task, shots, seed) for seed in seeds]
        at_four.append(runs)
    header(
        "Task", "K", "Zero-shot", "Photos alone", "ProKeR", "cleanlab", "Best", "Ours", "Our draws"
    )
    best = {cell: [max(draw.values()) for draw in theirs[cell]] for cell in theirs}
    for (task, shots), others in theirs.items():
        names = ("Zero-shot", "Photos alone", "ProKeR", "cleanlab")
        means = (
            np.mean([draw[name] for draw in others]) if name in others[0] else "" for name in names
        )
        each = ", ".join(f"{100 * one:.1f}" for one in ours[task, shots]) if shots else ""
        row(task.name, shots, *means, np.mean(best[task, shots]), np.mean(ours[task, shots]), each)
    for title, pick in (("Mean", np.mean), ("First draw", lambda draws: draws[0])):
        row(
            title,
            *[""] * 5,
            *(np.mean([pick(cell) for cell in side.values()]) for side in (best, ours)),
            "",
        )
    worst = min(ours[cell][0] - best[cell][0] for cell in ours)
    print(f"\nIn the first draw, the least lead over the best is {100 * worst:+.1f}.")

    header("Task, K=4", "Estimate minus test accuracy, by draw", "Calibration error, by draw")
    for task, runs in zip(tasks, at_four, strict=True):
        gaps = ", ".join(f"{100 * (run.estimate - run.accuracy):+.1f}" for run in runs)
        row(task.name, gaps, ", ".join(f"{100 * run.calibration_error:.1f}" for run in runs))


def names(tasks, draws):
    """Ids are encoded like any name here, although `train` would not even try them."""
    header("Task, K=4", "Right names", "No names", "Ids", "Names swapped")
    for task in tasks:
        right = task.encoded.names
        ids = TextEncoder("siglip2_base", "pretrained").describe(
            [f"n{7312 + 97 * k:08}" for k in range(len(right))], right.shape[1]
        )
        swapped = np.roll(right, len(right) // 2, axis=0)
        row(
            task.name,
            *(task.run(4, names=one).accuracy for one in (right, 0 * right, ids, swapped)),
        )


def unlabelled(tasks, draws):
    """Half of the test photos are the pool, and the other half is scored."""
    header("Task", "K", "None", "Of all classes", "Of a third of the classes")
    for task in tasks:
        for shots in (0, 4):
            found = []
            for seed in range(draws):
                rng, labels = np.random.default_rng(seed), task.test_labels
                half = rng.permutation(len(labels)) % 2 == 0
                third = np.isin(
                    labels, rng.permutation(labels.max() + 1)[: (labels.max() + 1) // 3]
                )
                pools = map(np.flatnonzero, (half & False, half, half & third))
                found.append([task.run(shots, pool=pool).is_right[~half].mean() for pool in pools])
            row(task.name, shots, *np.mean(found, axis=0))


def ablation(tasks, draws):
    """Each row turns off one part. Accuracy is the mean of K=1 and 4, and F1 is at K=4."""

    def as_given(*arguments):
        beliefs = judging.judge_files(*arguments)
        return beliefs._replace(shares=0 * beliefs.shares + np.eye(1, beliefs.shares.shape[1]))

    def no_votes(self, choices, shares, candidates):
        return np.zeros(candidates.shape, np.float32)

    patch, never = mock.patch.object, lambda _, shown, *rest: np.full(len(shown), -np.inf)
    variants = {
        "The whole recipe": {},
        "No names": lambda task: {"names": 0 * task.encoded.names},
        "SigLIP 2 alone": {"channels": SIGLIP},
        "DINOv2 alone, as `light`": {"channels": DINOV2},
        "No cleaning": mock.patch("fopro_jax.recipe.concluding.judge_files", as_given),
        "No whitening": {"settings": {"ridge": 1e4}},
        "No common shift": {"settings": {"shift": False}},
        "No nuisance directions": {"settings": {"nuisance": 0.0}},
        "No pull to own photos": {"settings": {"shot_weight": 0.0}},
        "No centring of names": patch(fitting, "_NAME_CENTRING", 0),
        "Weights not fitted to photos": patch(fitting, "_SPREADS", np.full(2, 1e-6)),
        "No votes of neighbours": patch(neighbours.Neighbours, "votes", no_votes),
        "Slips to all classes alike": patch(slips, "_FILES_PER_CLASS", 1e6),
        "No test for bad queries": patch(evidence, "foreign_logits", never),
    }
    header("Variant", "Accuracy", *(f"F1, {task.name}" for task in tasks if task.is_scored.any()))
    for title, change in variants.items():
        is_patch, scores, f1s = hasattr(change, "start"), [], []
        with change if is_patch else contextlib.nullcontext():
            for task in tasks:
                changes = {} if is_patch else change(task) if callable(change) else change
                runs = [task.run(shots, **changes) for shots in SHOTS[1:]]
                scores += [run.accuracy for run in runs]
                f1s += [task.f1(runs[-1])] if task.is_scored.any() else []
        row(title, np.mean(scores), *f1s)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (comparison, names, unlabelled, ablation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--study", nargs="+", choices=studies, default=["comparison"])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--full-detail", action="store_true", help="turn off views.quick")
    args = parser.parse_args()
    tasks = [Task(spec, quick=not args.full_detail) for spec in args.tasks]
    for study in args.study:
        studies[study](tasks, args.draws)
