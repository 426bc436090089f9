"""The rows for the whole job with `--config light`. Each run is timed as a fresh process."""

import json
import os
import statistics
import sys

from benchmarks.timing import photos
from benchmarks.timing.race import show, time_command
from fopro_jax.encoders.hub import hub_file

FOPRO = [sys.executable, "-m", "fopro_jax"]
SHOTS = 4
_NEW_SETTINGS = ["--config.calibrated.ridge=2"]


def with_caches_in(folder):
    """An environment whose feature and compilation caches are there, and nowhere else."""
    inherited = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    return inherited | {"XDG_CACHE_HOME": str(folder), "HF_HUB_OFFLINE": "1"}


def draw_model(folder):
    """DINOv2-small with random weights, which both sides can load."""
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    Dinov2Model(config).save_pretrained(folder)
    return folder


def train(task, model, size, run, cache, settings=()):
    """How `fopro train` went, and its metrics."""
    command = [
        *(*FOPRO, "train", "--config=light", f"--shots={SHOTS}", f"--workdir={run}", *settings),
        *(f"--{part}={task / part}" for part in ("web", "real", "test")),
        f"--config.image_size={size}",
        f"--config.encoder.weights={model / 'model.safetensors'}",
    ]
    finished = time_command(command, with_caches_in(cache))
    return finished, json.loads((run / "metrics.json").read_text())


def compare(scratch, task, sizes, turns):
    """On a task with the pretrained encoder, or on a generated one with random weights."""
    if task:
        hub_file("facebook/dinov2-small", "config.json")
        model = hub_file("facebook/dinov2-small").parent
    else:
        task, model = photos.write_task(scratch / "generated"), draw_model(scratch / "model")
    for size in sizes:
        rounds = [_round(scratch / f"{size}-{turn}", task, model, size) for turn in range(turns)]
        medians = {
            name: [
                statistics.median(column) for column in zip(*(r[name] for r in rounds), strict=True)
            ]
            for name in rounds[0]
        }
        theirs = medians["PyTorch and cleanlab"][0]
        show(
            f"The light job on {task.name} at {size} px, K={SHOTS}: the median of {turns}.",
            ["", "Seconds", "Peer over this", "Peak GB", "Accuracy"],
            [
                [name, f"{time:.1f}", f"{theirs / time:.2f}x", f"{peak / 1e9:.1f}", f"{score:.1%}"]
                for name, (time, peak, score) in medians.items()
            ],
        )


def _round(folder, task, model, size):
    results = {}
    for name, settings in ("fopro_jax, caches empty", ()), ("fopro_jax, rerun", _NEW_SETTINGS):
        finished, metrics = train(task, model, size, folder / name, folder / "cache", settings)
        results[name] = finished.seconds, finished.peak_bytes, metrics["test_accuracy"]
    peer = [sys.executable, "-m", "benchmarks.torch_job", task, model, str(size), str(SHOTS)]
    seconds, peak, output = time_command(peer, with_caches_in(folder / "cache"))
    report = json.loads(output.splitlines()[-1])
    return results | {
        "PyTorch and cleanlab": (seconds, peak, report["accuracy"]),
        "The same, less its encoding": (
            seconds - report["encoder_seconds"],
            peak,
            report["accuracy"],
        ),
    }
