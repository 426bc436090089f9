"""The default recipe under what users vary, and its constants chosen with each task left out.

    python -m benchmarks.variations vegetables hand_signs waste --features features

tasks.py says what a task is. K is 4 unless a table says otherwise.
"""

import contextlib
import importlib
from unittest import mock

import numpy as np

from benchmarks.tasks import DINOV2, SIGLIP, header, row, run_studies
from fopro_jax.recipe import constants

# The modules that read a constant or hold one that does, each after those that it imports.
_READERS = (
    "regression names label_noise junk evidence judging classifier fitting cross_validation "
    "estimate self_training learning concluding"
)
_CHOSEN = (
    "RIDGE PHOTO_WEIGHT PAIR_COUNT IMAGE_WEIGHT NAME_WEIGHT WEIGHT_SPREAD TEMPERATURE NOISE FEW "
    "MANY LEAST_NAME_LOGIT NAME_DEVIATION NEAREST_JUNK FARTHEST_JUNK TAILS ALPHA NEAR_COPY"
)


def figures(run):
    found = run.verdicts()
    return [run.accuracy, found.get("f1", np.nan), found.get("right_flagged", np.nan)]


def inputs(tasks, draws):
    """Each row changes one thing. A cell is the mean over the tasks, and then the worst change."""

    def lopsided(task):
        is_drawn = np.random.default_rng(0).random(len(task.given)) < 0.2
        return {"web": (task.given % 2 == 0) | is_drawn}

    def merged(task):
        classes = np.arange(task.roster.classes)
        return {"groups": np.array_split(classes, (len(classes) + 1) // 2)}

    def private(task):
        names = task.encoded.names.copy()
        names[::3] = np.resize(tasks[tasks.index(task) - 1].encoded.names, names.shape)[::3]
        return {"names": names}

    variants = {
        "As given": lambda task: {},
        "No wrong files": lambda task: {"web": (task.truth == task.given) | ~task.is_scored.any()},
        "Every second folder cut to a fifth": lopsided,
        "Classes merged in pairs, under one's name": merged,
        "Every third name from another task": private,
        "All names swapped": lambda task: {"names": np.roll(task.encoded.names, 1, axis=0)},
        "No names": lambda task: {"names": 0 * task.encoded.names},
        "No web files": lambda task: {"web": False},
        "SigLIP 2 alone": lambda task: {"channels": SIGLIP},
        "DINOv2 alone, as `light`": lambda task: {"channels": DINOV2},
    }
    header("Input", "Accuracy", "F1", "Right files flagged", "Worst task's change in accuracy")
    given = None
    for title, change in variants.items():
        table = np.array([figures(task.run(4, **change(task))) for task in tasks])
        given = table if given is None else given
        means = np.ma.masked_invalid(table).mean(axis=0).filled(np.nan)
        worst = np.argmin(changes := table[:, 0] - given[:, 0])
        row(title, *means, f"{100 * changes[worst]:+.1f}, {tasks[worst].name}")


def subsets(tasks, draws):
    """Of the wrong files that the whole run finds in 2 to 5 folders, those found with no others."""
    header("Task", "Found, least / mean", "Right files flagged, mean / most")
    for task in (task for task in tasks if (task.truth != task.given)[task.is_scored].any()):
        rng, whole, found, flagged = np.random.default_rng(0), task.run(4).found, [], []
        for _ in range(10 * draws):
            chosen = rng.permutation(task.roster.classes)[: rng.integers(2, 6)]
            run = task.run(4, groups=chosen[:, None])
            flagged.append(run.verdicts()["right_flagged"])
            if (rows := whole & np.isin(task.given, chosen)).any():
                found.append(run.found[rows].mean())
        row(task.name, [min(found), np.mean(found)], [np.mean(flagged), max(flagged)])


def estimate(tasks, draws):
    header("K", "Intervals that hold the test accuracy", "Mean error", "Calibration error")
    for shots in (1, 4):
        runs = [task.run(shots, seed) for task in tasks for seed in range(draws)]
        held = sum(
            run.estimate.interval[0] <= run.accuracy <= run.estimate.interval[1] for run in runs
        )
        error = np.mean([abs(run.estimate.accuracy - run.accuracy) for run in runs])
        row(
            shots, f"{held} of {len(runs)}", error, np.mean([run.calibration_error for run in runs])
        )


def unknown(tasks, draws):
    """Three classes are left out, or a third of them. Only every second draw has a look-alike."""
    header("Task", "Left out, called unknown, K = 0 / 4", "Others called unknown")
    for task in tasks:
        classes, rng, rates = task.roster.classes, np.random.default_rng(0), []
        means = np.array([task.test[task.test_labels == k].mean(axis=0) for k in range(classes)])
        distances = np.linalg.norm(means[:, None] - means, axis=2) + 9 * np.eye(classes)
        alike = np.argsort(distances.min(axis=1), kind="stable")[:6]
        for draw in range(10):
            order = rng.permutation(classes)
            order = order[np.argsort(np.isin(order, alike), kind="stable")]
            if draw % 2:
                one = alike[draw // 2 % len(alike)]
                twin = distances[one].argmin()
                order = np.r_[one, order[~np.isin(order, (one, twin))], twin]
            kept = np.sort(order[min(3, classes // 3) :])
            runs = [task.run(shots, groups=kept[:, None]) for shots in (0, 4)]
            rates.append(
                [[x.is_rejected[x.is_known == side].mean() for x in runs] for side in (0, 1)]
            )
        row(task.name, *np.mean(rates, axis=0))


def unlabelled(tasks, draws):
    """Half of the test photos are the pool. The change in accuracy is on the other half."""
    header("Task", "Photos of all classes, K = 0 / 4", "Of a third of the classes")
    for task in tasks:
        found, labels, classes = [], task.test_labels, task.roster.classes
        for rng in map(np.random.default_rng, range(draws)):
            half = rng.permutation(len(labels)) % 2 == 0
            third = np.isin(labels, rng.permutation(classes)[: classes // 3])
            pools = map(np.flatnonzero, (half & False, half, half & third))
            found.append(
                [[task.run(k, pool=x).is_right[~half].mean() for k in (0, 4)] for x in pools]
            )
        none, *others = np.mean(found, axis=0)
        row(task.name, *(others - none))


def corrections(tasks, draws):
    header("Task, K=0", "F1 on the other files, before / after 60 random corrections")
    for task in (task for task in tasks if (task.truth != task.given)[task.is_scored].any()):
        found = []
        for rng in map(np.random.default_rng, range(draws)):
            asked = np.sort(rng.choice(np.flatnonzero(task.is_scored), 60, replace=False))
            answers = dict(zip(asked.tolist(), task.truth[asked].tolist(), strict=True))
            others = ~np.isin(np.arange(len(task.given)), asked)
            found.append([task.run(0, answers=x).verdicts(others)["f1"] for x in ({}, answers)])
        row(task.name, np.mean(found, axis=0))


@contextlib.contextmanager
def changed(**values):
    """The recipe with other constants. Its modules bind them on import, so they are run again."""

    def reload():
        for name in _READERS.split():
            importlib.reload(importlib.import_module(f"fopro_jax.recipe.{name}"))

    with mock.patch.multiple(constants, **values) if values else contextlib.nullcontext():
        reload()
        yield
    reload()


def left_out(tasks, draws):
    """Each constant takes the best of 2/3, 1 and 3/2 of its value, as the other tasks judge.

    They judge by accuracy at K = 0 and 4, and at K=4 by half of F1, less a quarter each of the
    right files flagged and the calibration error.
    """

    def merit(task):
        none, four = task.run(0), task.run(4)
        found = four.verdicts()
        terms = [found.get(key, 0) for key in ("f1", "right_flagged", "calibration_error")]
        return (none.accuracy + four.accuracy) / 2 + np.nan_to_num(terms) @ [0.5, -0.25, -0.25]

    chosen, given = [{} for _ in tasks], [merit(task) for task in tasks]
    header("Constant", "Change in merit at 2/3 and 3/2")
    for name in _CHOSEN.split():
        values, merits = getattr(constants, name) * np.array([1, 2 / 3, 3 / 2]), [given]
        for value in values[1:].tolist():
            with changed(**{name: value}):
                merits.append([merit(task) for task in tasks])
        row(name, np.mean(merits, axis=1)[1:] - np.mean(given))
        for k, own in enumerate(chosen):
            own[name] = float(values[np.delete(merits, k, axis=1).sum(axis=1).argmax()])
    header("Task, left out", "Accuracy, K = 0 / 1 / 4 / 16", "F1", "Right files flagged")
    for task, own in zip(tasks, chosen, strict=True):
        with changed(**own):
            runs = [task.run(shots) for shots in (0, 1, 4, 16)]
        row(task.name, [run.accuracy for run in runs], *figures(runs[2])[1:])


if __name__ == "__main__":
    run_studies(__doc__, inputs, subsets, estimate, unknown, unlabelled, corrections, left_out)
