"""The rows for the whole default job and its rerun. Each run is timed as a fresh process."""

import json
import os
import shutil
import statistics
import sys

from benchmarks.timing import photos, random_models
from benchmarks.timing.race import show, time_command
from fopro_jax.encoders.hub import hub_file
from fopro_jax.encoders.registry import ENCODERS

FOPRO = [sys.executable, "-m", "fopro_jax"]
SHOTS, _TESTS_PER_CLASS = 4, 20


def with_caches_in(folder):
    """An environment whose feature and compilation caches are there, and nowhere else."""
    from huggingface_hub.constants import HF_HUB_CACHE

    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    hub = {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
    return inherited | hub | {"XDG_CACHE_HOME": str(folder)}


def train(task, run, cache, settings):
    """How `fopro train` went, and its metrics."""
    command = [
        *(*FOPRO, "train", f"--shots={SHOTS}", f"--workdir={run}", *settings),
        *(f"--{part}={task / part}" for part in ("web", "real", "test")),
    ]
    finished = time_command(command, with_caches_in(cache))
    return finished, json.loads((run / "metrics.json").read_text())


def compare(scratch, source, turns):
    """On a task with the pretrained encoders, or on a generated one with random weights."""
    if source:
        siglip, settings = _pretrained(), []
    else:
        source = photos.write_task(scratch / "generated")
        siglip, dinov2 = random_models.siglip(scratch / "a"), random_models.dinov2(scratch / "b")
        settings = [
            f"--config.encoders=siglip2_base={siglip / 'model.safetensors'},encoder",
            f"--config.encoder.weights={dinov2 / 'model.safetensors'}",
        ]
    task, kept = scratch / "task", scratch / "features.npz"
    shutil.copytree(source, task)
    for folder in (task / "test").iterdir():
        for file in sorted(folder.iterdir())[_TESTS_PER_CLASS:]:
            file.unlink()

    def ours(*more):
        finished, metrics = train(task, scratch / "run", scratch / "cache", [*settings, *more])
        return finished.seconds, finished.peak_bytes, metrics["test_accuracy"]

    def theirs():
        command = [sys.executable, "-m", "benchmarks.torch_job", task, siglip, str(SHOTS), kept]
        seconds, peak, output = time_command(command, with_caches_in(scratch / "cache"))
        return seconds, peak, float(output.split()[-1])

    files = sum(1 for _ in task.glob("web/*/*"))
    title = f"{source.name}: {files:,} web files, K={SHOTS}, {_TESTS_PER_CLASS} test photos a class"
    _show(f"The default job with empty caches, on {title}.", [(ours(), theirs())])

    settings.append("--overwrite")
    reruns = [(ours(), theirs()) for _ in range(turns)]
    _show("Its rerun, with the features kept.", reruns)

    # The peer redoes all but its features anyway, so its rerun stands for these too.
    some, corrections = sorted(task.glob("web/*/*"))[:: files // turns], scratch / "answers.csv"

    def corrected(file):
        corrections.write_text(f"path,verdict\n{file.parent.name}/{file.name},drop\n")
        return ours(f"--corrections={corrections}")

    def without(file):
        file.unlink()
        return ours()

    for change, title in (corrected, "A file is dropped."), (without, "A file is deleted."):
        pairs = zip(some, reruns, strict=False)
        _show(f"{title} The rerun after that.", [(change(file), peer) for file, (_, peer) in pairs])


def _pretrained():
    """Downloads all that either side needs, and returns SigLIP 2's folder."""
    hub_file(ENCODERS["dinov2_small"].repo)
    for name in "config.json", "tokenizer.json", "model.safetensors":
        file = hub_file(ENCODERS["siglip2_base"].repo, name)
    return file.parent


def _show(title, rounds):
    ours, theirs = (
        [statistics.median(column) for column in zip(*side, strict=True)]
        for side in zip(*rounds, strict=True)
    )
    show(
        title,
        ["", "Seconds", "Over ours", "Peak GB", "Accuracy"],
        [
            [name, f"{time:.1f}", f"{time / ours[0]:.2f}x", f"{peak / 1e9:.1f}", f"{score:.1%}"]
            for name, (time, peak, score) in {"fopro_jax": ours, "The peer": theirs}.items()
        ],
    )
