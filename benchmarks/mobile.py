"""`--config mobile`, scored as its exported file. See tasks.py for tasks.

python -m benchmarks.mobile TASK... [--unlabelled] [--set KEY=VALUE...] [--keep FOLDER]

Each class gives 4 trusted photos. With `--unlabelled`, its others are given with no labels.
"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import fopro_jax as fopro
from benchmarks.tasks import header, row
from fopro_jax.cache import cache_compilations
from fopro_jax.cpu import reuse_freed_memory
from fopro_jax.model.to_onnx.scoring import evaluate_file

_SHOTS = 4


def measure(task, has_pool, settings, folder):
    pool = folder / "unlabelled"
    pool.mkdir(parents=True, exist_ok=True)
    others = [x for own in sorted(task.glob("real/*")) for x in sorted(own.iterdir())[_SHOTS:]]
    for number, file in enumerate(others):
        shutil.copy2(file, pool / f"{number}{file.suffix}")
    metrics = fopro.train(
        *(task / part for part in ("web", "real", "test")),
        workdir=folder / "run",
        shots=_SHOTS,
        unlabelled=pool if has_pool else None,
        config=fopro.load_config("mobile", settings),
    )
    fopro.load(folder / "run").export(file := folder / "model.onnx")
    shipped = evaluate_file(file, task / "test")
    row(
        task.name,
        len(others) * has_pool,
        [metrics["teacher"]["test_accuracy"], shipped["accuracy"]],
        metrics["estimated_accuracy"],
        shipped["unknown"] / shipped["images"],
        f"{file.stat().st_size / 1e6:.1f} MB",
        f"{metrics['seconds']:.0f} s",
    )


if __name__ == "__main__":
    reuse_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--unlabelled", action="store_true")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", type=Path, help="a new folder for the runs and their files")
    args = parser.parse_args()
    cache_compilations()
    logging.getLogger("fopro_jax").setLevel(logging.WARNING)
    header("Task", "Unlabelled", "Teacher / file", "Estimate", "Called unknown", "Size", "Time")
    with tempfile.TemporaryDirectory() as scratch:
        for task in args.tasks:
            changes = dict(x.split("=") for x in args.set)
            measure(task, args.unlabelled, changes, Path(args.keep or scratch, task.name))
