"""AFR's speed beside PyTorch's, on generated features. It needs no data or network.

python -m benchmarks.afr_speed [--compile] [--json]

`measure` is the entry point for other benchmarks. Every episode costs the same, so a few are timed
and scaled to 600; batched PyTorch runs a tenth of their steps. A GPU runs ours in full.
"""

import argparse
import json
import os
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

# PyTorch needs its share of a GPU too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np
import torch

from benchmarks import afr_parity
from benchmarks import afr_reference as reference
from benchmarks.timing.race import Contender, race
from benchmarks.timing.step_torch import use_jax_defaults
from fopro_jax.config import load_config
from fopro_jax.fewshot.episodes import BaseClasses, sample_episodes
from fopro_jax.fewshot.methods import METHODS
from fopro_jax.fewshot.runner import compile_episodes

EPISODES, STEPS = 600, 1000
_CLASSES, _IMAGES = 64, 20


class Work(NamedTuple):
    """`prepare(d, episodes, steps)` compiles, and returns a function that runs those episodes."""

    episodes: int
    steps: int
    prepare: Callable[[int, int, int], Callable[[], object]]


def ours(d, episodes, steps, *, method):
    """The runner of `fopro fewshot`: selection, initialisation, training and scoring."""
    config, rng = load_config("fewshot", {"head.steps": steps}), np.random.default_rng(0)
    labels = np.arange(_CLASSES * _IMAGES, dtype=np.int32) % _CLASSES
    base, novel = rng.random((2, len(labels), d), np.float32)
    base_names, names = rng.standard_normal((2, _CLASSES, 384), np.float32)
    fit = METHODS[method].fit
    fitted = jax.jit(lambda x: fit(BaseClasses(x, labels, base_names, _CLASSES), config))(base)
    rows = sample_episodes(labels, ways=5, images=16, episodes=episodes, seed=0)
    run = compile_episodes(METHODS[method], fitted, novel, labels, names, rows, config)
    return lambda: list(run())


def pytorch(d, episodes, steps, *, batched=False, compiled=False):
    """Initialisation, training and scoring, in a loop over episodes or all in one batch."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loss = torch.compile(reference.loss) if compiled else reference.loss
    batch = (episodes,) if batched else ()
    shapes = (5, 1, d), (5, 3, d), (75, d)
    support, related, queries = (torch.randn(*batch, *shape, device=device) for shape in shapes)

    def run():
        config = load_config("fewshot", {"head.steps": steps})
        for _ in range(1 if batched else episodes):
            weights = reference.draw_weights(5, d, config, batch, device)
            weights = reference.train(weights, support, related, config, loss)
            reference.logits(weights, queries, config).argmax(-1).cpu()

    return run


def contenders(with_compile):
    on_cpu = jax.default_backend() == "cpu"
    if torch.cuda.is_available() == on_cpu:
        raise SystemExit("JAX and PyTorch see different devices, so they cannot be compared.")
    cores = torch.get_num_threads()
    many = max(cores, 2) if on_cpu else EPISODES
    chosen = {
        "afr": Work(many, STEPS, partial(ours, method="afr")),
        "afr_lite": Work(15 * many if on_cpu else many, STEPS, partial(ours, method="afr_lite")),
        "PyTorch loop": Work(1, STEPS, pytorch),
        "PyTorch batched": Work(many, STEPS // 10, partial(pytorch, batched=True)),
    }
    if with_compile:
        chosen["PyTorch loop, compiled"] = Work(1, STEPS, partial(pytorch, compiled=True))
        chosen["PyTorch batched, compiled"] = Work(
            many, STEPS // 10, partial(pytorch, batched=True, compiled=True)
        )
    return chosen


def _contender(work, d):
    use_jax_defaults()
    # Deferred, so that the first run's time includes compiling.
    prepare = cache(partial(work.prepare, d, work.episodes, work.steps))

    def run(count):
        for _ in range(count):
            prepare()()

    return Contender(run)


def measure(d=640, repeats=5, with_compile=False):
    """Checks that both sides compute the same, then times the contenders in turn.

    Returns:
      By name: `seconds` for 600 episodes (the median) and their `cpu_seconds`, `setup_seconds`
      for compiling and warming up, and `speedup` over the faster PyTorch loop.
    """
    gaps = afr_parity.differences(load_config("fewshot", {"head.steps": 3}), d=64)
    if max(gaps.values()) > 0.01:
        raise SystemExit(f"fopro_jax and the PyTorch reference disagree: {gaps}")

    chosen, results = contenders(with_compile), {}
    builders = {name: partial(_contender, work, d) for name, work in chosen.items()}
    timings = race(builders, repeats, count=1, on_default_heap=METHODS)
    for name, timing in timings.items():
        scale = EPISODES * STEPS / (chosen[name].episodes * chosen[name].steps)
        results[name] = {
            "seconds": scale * timing.seconds,
            "cpu_seconds": scale * timing.cpu_seconds,
            "setup_seconds": max(timing.first_seconds - timing.seconds, 0),
        }
    loop = min(result["seconds"] for name, result in results.items() if "loop" in name)
    return {
        name: result | {"speedup": loop / result["seconds"]} for name, result in results.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--d", type=int, default=640, help="features per image")
    parser.add_argument("--repeats", type=int, default=5, help="from 2")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.repeats < 2:
        parser.error("--repeats must be 2 or more")
    results = measure(args.d, args.repeats, args.compile)
    if args.json:
        print(json.dumps(results))
        return
    print(f"{EPISODES} episodes, 5-way 1-shot, d={args.d}, on {jax.devices()[0].device_kind}\n")
    print("| | Seconds | CPU seconds | Against the loop | Set-up seconds |\n|---|---|---|---|---|")
    for name, result in results.items():
        print(
            f"| {name} | {result['seconds']:.1f} | {result['cpu_seconds']:.0f} "
            f"| {result['speedup']:.2f}x | {result['setup_seconds']:.1f} |"
        )


if __name__ == "__main__":
    main()
