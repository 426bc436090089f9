"""How the cost grows with the data, and what the smallest commands cost."""

import statistics
import sys

from benchmarks.timing import jobs, photos
from benchmarks.timing.race import show, time_command

_CLASSES, _PER_CLASS = 1000, 2400
# `fopro`, which ends when it has a state and a batch on the device and calls its first step.
_UNTIL_THE_FIRST_STEP = """
import os, sys, jax
from fopro_jax.cli.main import main
from fopro_jax.training.devices import Devices

def stop(state, batch, key):
    jax.block_until_ready((state, batch))
    print(int((~batch.valid).sum()), flush=True)
    os._exit(0)

Devices.compile_step = lambda devices, stage: stop
sys.exit(main() or "No step was reached.")
"""


def tenfold(scratch, size):
    model, rows = jobs.draw_model(scratch / "model"), []
    for scale in 1, 10:
        folder = scratch / str(scale)
        task = photos.write_task(folder / "task", scale)
        finished, metrics = jobs.train(task, model, size, folder / "run", folder / "cache")
        rows.append((metrics["web_images"], finished))
    show(
        f"The light job on generated images at {size} px, caches empty.",
        ["Web images", "Seconds", "Over the first", "Peak GB"],
        [
            [f"{count:,}", f"{time:.1f}", f"{time / rows[0][1].seconds:.1f}x", f"{peak / 1e9:.1f}"]
            for count, (time, peak, _) in rows
        ],
    )


def long_list(scratch):
    """Every class's folder is a link to the same files, of which one in 50 is cut off."""
    (scratch / "files").mkdir()
    whole = photos.photo(photos.ORDINARY, 0, 0)
    for index in range(_PER_CLASS):
        (scratch / "files" / f"{index:032x}.jpg").write_bytes(whole if index % 50 else whole[:999])
    with (scratch / "web.txt").open("w") as listing:
        for label in range(_CLASSES):
            (scratch / f"q{label:04}").symlink_to("files")
            listing.writelines(f"q{label:04}/{i:032x}.jpg {label}\n" for i in range(_PER_CLASS))
    command = [
        *(sys.executable, "-c", _UNTIL_THE_FIRST_STEP, "train", "--config=webvision1k"),
        *(f"--web={scratch / 'web.txt'}", f"--web-root={scratch}", f"--workdir={scratch / 'run'}"),
        "--config.encoder.weights=random",
    ]
    seconds, peak, masked = time_command(command, jobs.with_caches_in(scratch / "cache"))
    show(
        f"webvision1k on a list of {_CLASSES * _PER_CLASS:,} lines, until it calls its first step.",
        ["Seconds", "Peak GB", "Masked in the first batch"],
        [[f"{seconds:.1f}", f"{peak / 1e9:.2f}", masked.strip()]],
    )


def small_commands(scratch, turns):
    """The model is `light`'s, at the default size. Each photo is new to its cache."""
    for part in "web", "real", "test":
        photos.write_folders(scratch / part, (1 + (part == "web")) * photos.CLASSES)
    run, environment = scratch / "run", jobs.with_caches_in(scratch / "cache")
    jobs.train(scratch, jobs.draw_model(scratch / "model"), 224, run, scratch / "cache")
    files = sorted(photos.write_folders(scratch / "new", 1 + turns).glob("*/*"))
    commands = {
        "fopro --help": [["--help"]] * len(files),
        "fopro predict RUN PHOTO": [["predict", run, file] for file in files],
    }
    rows = []
    for name, each in commands.items():
        first, *warm = (time_command(jobs.FOPRO + words, environment).seconds for words in each)
        rows.append([name, f"{first:.2f}", f"{statistics.median(warm):.2f}"])
    show("Commands, in seconds.", ["", "First", "Warm"], rows)
