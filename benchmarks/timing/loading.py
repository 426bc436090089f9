"""The rows for the input pipeline: its rate on some cores, and how long a device waits for it."""

import itertools
import json
import statistics
import sys
import tempfile
from functools import partial

from benchmarks.timing import jobs, photos, step_jax, step_torch, steps
from benchmarks.timing.race import race, show, time_command
from fopro_jax.config import load_config
from fopro_jax.cpu import usable_cores

_PHOTOS = 512
_WORK = {
    "augmented": "Training, with colour, blur and normalising",
    "crops": "Training, crops alone",
    "frozen": "A frozen pass",
}
# Far more than the feed can have ready when a turn starts.
_FED_STEPS = 200 if step_torch.ON_GPU else 20
# Two cores' rates wander by more than the margins at stake. A GPU's run must fit in ten minutes.
_ROUNDS = 1 if step_torch.ON_GPU else 3
_SIDES = "loader_jax", "loader_torch"


def compare(scratch, turns):
    folder, rows = photos.write_folders(scratch / "photos", _PHOTOS), []

    def measure(module, work, cores):
        rate = [sys.executable, "-m", "benchmarks.timing.loader_rate"]
        command = [*rate, module, work, folder, str(cores), str(turns)]
        with tempfile.TemporaryDirectory(dir=scratch) as caches:
            return json.loads(time_command(command, jobs.with_caches_in(caches)).output)

    for work, title in _WORK.items():
        counts = sorted({1, usable_cores(2), usable_cores(16)})
        found = {cell: [] for cell in itertools.product(counts, _SIDES)}
        for _, (cores, side) in itertools.product(range(_ROUNDS), found):
            found[cores, side].append(measure(side, work, cores))
        alone = _medians(found[1, _SIDES[0]])["rate"]
        for cores in counts:
            ours, theirs = (_medians(found[cores, side]) for side in _SIDES)
            rows.append(
                [
                    *(title, str(cores), f"{ours['rate']:.0f}", f"{theirs['rate']:.0f}"),
                    *(f"{ours['rate'] / theirs['rate']:.2f}x", f"{ours['rate'] / alone:.2f}x"),
                    " / ".join(f"{1000 * one['cpu_seconds']:.2f}" for one in (ours, theirs)),
                    " / ".join(f"{one['first_seconds']:.1f}" for one in (ours, theirs)),
                ]
            )
    size = sum(file.stat().st_size for file in folder.glob("*/*")) / _PHOTOS
    show(
        f"Two views at 224 px of 500 x 375 JPEGs of {size / 1000:.0f} kB, in images a second.",
        [
            *("", "Cores", "fopro_jax", "DataLoader", "Over the DataLoader", "Over one core"),
            *("CPU ms an image, of each", "Seconds to the first batch"),
        ],
        rows,
    )


def _medians(rounds):
    return {key: statistics.median(one[key] for one in rounds) for key in rounds[0]}


def waiting(scratch, workload):
    """The same step with its preset's augmentations, on batches that lie ready and on files."""
    preset, classes, batch_size, changes = steps.WORKLOADS[workload]
    views = load_config(preset).views
    ops = {"views.weak.ops": views.weak.ops, "views.strong.ops": views.strong.ops}
    config = steps.configure(preset, batch_size, changes | ops)
    build = partial(step_jax.contender, config, step_torch.draw_weights(config, classes))
    builders = {
        "ready": partial(build, [steps.draw_batch(config, classes, 0)]),
        "fed": partial(build, photos.write_folders(scratch / "photos", _PHOTOS)),
    }
    ready, fed = (one.seconds for one in race(builders, 2, count=_FED_STEPS).values())
    show(
        f"{workload}, with augmentation: batch {batch_size}.",
        ["Batches ready, ms", "From JPEGs, ms", "Waiting"],
        [[f"{1000 * ready:.1f}", f"{1000 * fed:.1f}", f"{1 - ready / fed:.0%}"]],
    )
