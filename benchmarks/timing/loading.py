"""The rows for the input pipeline: its cost per image, and how long a device waits for it."""

from functools import partial

from benchmarks.timing import loader_jax, loader_torch, photos, step_jax, step_torch, steps
from benchmarks.timing.race import race, show
from fopro_jax.config import load_config

_PHOTOS, _BATCH = 512, 32
# Far more than the feed can have ready when a turn starts.
_FED_STEPS = 200 if step_torch.ON_GPU else 20


def compare(scratch, turns):
    folder = photos.write_folders(scratch / "photos", _PHOTOS)
    config, rows = load_config("default", {"batch_size": _BATCH}), []
    for work, finish in ("Crops alone", False), ("With colour, blur and normalising", True):
        builders = {
            module: partial(module.contender, config, folder, finish)
            for module in (loader_jax, loader_torch)
        }
        ours, theirs = (one.cpu_seconds / _BATCH for one in race(builders, turns).values())
        rows.append([work, f"{1000 * ours:.2f}", f"{1000 * theirs:.2f}", f"{theirs / ours:.2f}x"])
    size = sum(file.stat().st_size for file in folder.glob("*/*")) / _PHOTOS
    show(
        f"Two views at {config.image_size} px of 500 x 375 JPEGs of {size / 1000:.0f} kB, "
        "in CPU ms an image.",
        ["", "fopro_jax", "DataLoader", "Over ours"],
        rows,
    )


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
