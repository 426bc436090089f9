"""How the cost grows with the data, and what each command costs."""

import sys

from benchmarks.timing import jobs, photos, random_models
from benchmarks.timing.race import show, time_command

_CLASSES, _PER_CLASS = 1000, 2400
_MANY, _SIZE = 3000, 28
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
_CALL = """
import sys, pathlib, fopro_jax as fopro
run, files = sys.argv[1], sorted(pathlib.Path(sys.argv[2]).glob("*/*"))
pairs = [(file.read_bytes(), file.parent.name) for file in files]
"""
_CALLS = {
    "embed": "fopro.load(run).embed(files)",
    "evaluate": "fopro.load(run).evaluate(pairs)",
    "classify_fewshot": "fopro.classify_fewshot(sys.argv[2], files, run=run, method='protonet')",
}


def _light(scratch):
    """`light` with random weights, at a size where encoding is a small part."""
    weights = random_models.dinov2(scratch / "model") / "model.safetensors"
    return ["--config=light", f"--config.image_size={_SIZE}", f"--config.encoder.weights={weights}"]


def tenfold(scratch):
    settings, rows = _light(scratch), []
    for scale in 1, 10:
        folder = scratch / str(scale)
        task = photos.write_task(folder / "task", scale)
        finished, metrics = jobs.train(task, folder / "run", folder / "cache", settings)
        rows.append((metrics["web_images"], finished))
    show(
        f"The light job on generated images at {_SIZE} px, caches empty.",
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


def commands(scratch):
    settings, cache, seconds = _light(scratch), scratch / "cache", {}
    # The first round compiles. No command meets an image that an earlier one has cached.
    rounds = {"Few, first": 2 * photos.CLASSES, "Few": 2 * photos.CLASSES, "Many": _MANY}
    for turn, count in enumerate(rounds.values()):
        out, run = scratch / str(turn), scratch / "0" / "run"
        names = "train", "clean", "evaluate", "predict", "add", "extract", "compare", "sort"
        new = {
            name: photos.write_folders(out / f"{name}{turn}", count, photos.TASK_SIZE)
            for name in (*names, *(f"call {x}" for x in _CALLS))
        }
        if count < _MANY:
            new |= {name: min(new[name].glob("*/*")) for name in ("predict", "add")}
        own, file = out / "run", out / "model.onnx"
        lines = {
            "--help": [],
            "train": [f"--web={new['train']}", f"--workdir={own}", *settings],
            "clean": [new["clean"], f"--workdir={out / 'cleaned'}", *settings],
            "export --copies": [out / "copies", out / "cleaned"],
            "export --model": [file, own],
            "evaluate": [run, f"--test={new['evaluate']}"],
            "compare": [run, own, f"--test={new['compare']}"],
            "predict": [run, new["predict"]],
            "predict --sort-into": [out / "sorted", run, new["sort"]],
            "add-class": [run, "new", new["add"], f"--output={out / 'added'}"],
            "extract": [new["extract"], f"--run={run}", f"--output={out / 'features.npz'}"],
        }
        programs = {f"fopro {x}": [*jobs.FOPRO, *x.split(), *words] for x, words in lines.items()}
        programs["fopro evaluate FILE.onnx"] = [
            *jobs.FOPRO,
            "evaluate",
            file,
            "--test",
            new["evaluate"],
        ]
        for name, call in _CALLS.items():
            programs[f"{name}()"] = [sys.executable, "-c", _CALL + call, run, new[f"call {name}"]]
        for name, program in programs.items():
            finished = time_command(program, jobs.with_caches_in(cache))
            seconds.setdefault(name, []).append(f"{finished.seconds:.1f}")
    show(
        f"Commands at {_SIZE} px, in seconds. Many is {_MANY:,} new images. Few is "
        f"{2 * photos.CLASSES}, and one for predict and add-class.",
        ["", *rounds],
        [[name, *times] for name, times in seconds.items()],
    )
