"""The rows for FoPro's stage-4 step: with every layer training, and the heads alone."""

import math
import timeit
from functools import cache, partial

import jax
import numpy as np
import torch

from benchmarks.timing import step_jax, step_torch
from benchmarks.timing.race import race, show
from benchmarks.torch_encoders import ENCODERS
from fopro_jax.config import load_config

# What the peer implements: Adam at a steady rate, in one long epoch, with no colour augmentation.
PLAIN = {
    "optimizer.name": "adam",
    "optimizer.learning_rate": 1e-4,
    "optimizer.warmup_epochs": 0,
    "optimizer.frozen_epochs": 0,
    "min_epoch_steps": 10**6,
    "epochs": (0.0, 0.0, 0.0, 1.0),
    "views.weak.ops": (),
    "views.strong.ops": (),
    "views.feature_dropout": 0,
}
_SMALL = {"encoder.name": "resnet18", "fopro.hidden_width": 512}
# A preset, its classes, the batch, and other changes.
WORKLOADS = {
    "ResNet-18 at 64 px": ("webvision1k", 100, 32, _SMALL | {"image_size": 64}),
    "ResNet-18 at 224 px": ("webvision1k", 100, 8, _SMALL),
    "ResNet-50 at 224 px": ("webvision1k", 1000, 128, {}),
    "B-CNN at 448 px": ("web_bird", 200, 32, {}),
    "Heads alone": ("webvision1k", 1000, 256, {"encoder.trained_share": 0}),
}


@cache
def peak_flops(in_bfloat16):
    """The best rate of a large matrix product in either library."""
    side, dtype = 16384 if step_torch.ON_GPU else 2048, "bfloat16" if in_bfloat16 else "float32"
    matrices = (
        jax.random.normal(jax.random.key(0), (side, side), dtype),
        torch.randn(side, side, dtype=getattr(torch, dtype), device=step_torch.DEVICE),
    )
    seconds = min(
        timeit.timeit(lambda x=x: (x @ x)[0, 0].item(), number=1)
        for x in matrices
        for _ in range(20)
    )
    return 2 * side**3 / seconds


def configure(preset, batch_size, changes):
    sizes = {"batch_size": batch_size, "encoder.group_size": batch_size}
    return load_config(preset, PLAIN | sizes | changes)


def draw_batch(config, classes, seed):
    """Two views, the labels, and which images are trusted."""
    rng, count, size = np.random.default_rng(seed), config.batch_size, config.image_size
    if config.encoder.trained_share:
        views = rng.integers(256, size=(2, count, size, size, 3), dtype=np.uint8)
    else:
        views = rng.standard_normal((2, count, ENCODERS[config.encoder.name][1]), np.float32)
    return *views, rng.integers(classes, size=count), np.arange(count) % 4 == 0


def compare(workload, turns):
    preset, classes, batch_size, changes = WORKLOADS[workload]
    config = configure(preset, batch_size, changes)
    batches = [draw_batch(config, classes, seed) for seed in range(4)]
    shared = config, step_torch.draw_weights(config, classes), batches
    builders = {
        "fopro_jax": partial(step_jax.contender, *shared),
        "PyTorch eager": partial(step_torch.contender, *shared, compiled=False),
        "PyTorch compiled": partial(step_torch.contender, *shared, compiled=True),
    }
    timings = race(builders, turns, build_together=step_torch.ON_GPU)
    flops = step_torch.count_flops(config, classes, batches[0])
    share = flops / timings["fopro_jax"].seconds / peak_flops(step_torch.ON_GPU)
    title = f"{workload}: batch {batch_size}, {classes} classes, at {share:.0%} of the peak."
    report(title, timings, tolerance=0.03 if step_torch.ON_GPU else 1e-4)


def report(title, timings, tolerance):
    """It stops unless all have the same first loss."""
    ours, losses = timings["fopro_jax"], {name: x.first_result for name, x in timings.items()}
    if not all(math.isclose(x, ours.first_result, rel_tol=tolerance) for x in losses.values()):
        raise SystemExit(f"{title} The first losses disagree: {losses}")
    show(
        title,
        ["", "ms", "Spread", "Over ours", "First step, s", "Peak GB", "First loss"],
        [
            [
                name,
                f"{1000 * timing.seconds:.1f}",
                f"{timing.spread:.0%}",
                f"{timing.seconds / ours.seconds:.2f}x",
                f"{timing.first_seconds:.1f}",
                f"{timing.peak_bytes / 1e9:.1f}",
                f"{timing.first_result:.4f}",
            ]
            for name, timing in timings.items()
        ],
    )
