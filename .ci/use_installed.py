"""Uses the installed package on `vegetables`, which is in the current folder, with workers on."""

import collections
import importlib
import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import jax
from PIL import Image

import fopro_jax as fopro

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
STORED = FIXTURES / "format_1"
SOURCES = [f"--{name}=vegetables/{name}" for name in ("web", "real", "test")]
SMALL = {"encoder.name": "convnet", "encoder.weights": "random", "image_size": 16}
TRAINED = {"method": "fopro_paper", "encoder.trained_share": 1.0, "epochs": "2,1,1,2"}


def command(*words):
    program = Path(sys.executable).with_name("fopro")
    subprocess.run([program, *words], env=os.environ | {"FOPRO_WORKERS": "2"}, check=True)


def train(run, settings):
    """Returns how often workers read a web file, on average."""
    reads = Path("read_by_workers.txt")
    reads.write_bytes(b"")
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    command("train", *SOURCES, "--shots=4", f"--workdir={run}", "--config=light", *flags)
    accuracy = json.loads(Path(run, "metrics.json").read_text())["test_accuracy"]
    assert accuracy > 2 / 17, f"{run} scored {accuracy}, and chance is 1 in 17."
    counts = collections.Counter(reads.read_bytes().splitlines())
    assert len(counts) == len(list(Path("vegetables/web").glob("*/*"))), "Workers missed files."
    print(f"{run}: workers read {len(counts)} web files, {counts.total()} times in all.")
    return counts.total() / len(counts)


print(f"Python {sys.version.split()[0]}, JAX {jax.__version__}", flush=True)
assert Path(fopro.__file__).is_relative_to(sys.prefix), "This is not the installed package."
for module in pkgutil.walk_packages(fopro.__path__, "fopro_jax."):
    if module.name != "fopro_jax.__main__":
        importlib.import_module(module.name)
assert Image.open(FIXTURES / "heic" / "plain.heic").convert("RGB").getbbox()

frozen_reads = train("frozen", SMALL)
assert train("trained", SMALL | TRAINED) > frozen_reads + 3, "The epochs did not use the workers."
fopro.load("frozen").export("model.onnx")  # It checks itself.
fopro.load("trained").export("model.jax")
assert jax.export.deserialize(bytearray(Path("model.jax").read_bytes())).out_avals

answers = fopro.load(shutil.copytree(STORED / "run", "stored")).predict(
    STORED / "photos", unknown=False
)
assert [answer.label for answer in answers] == ["blue", "green", "red"]
fopro.evaluate_fewshot(STORED / "features.npz", method="protonet", ways=3, queries=4, episodes=5)
