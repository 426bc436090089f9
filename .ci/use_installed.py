"""Imports all of the installed package, then trains, predicts and exports in the current folder."""

import importlib
import pkgutil
import shutil
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main

STORED = Path(__file__).parents[1] / "tests" / "fixtures" / "format_1"
COLOURS = {"blue": (60, 70, 200), "green": (60, 180, 60), "red": (200, 60, 60)}
SMALL = {"encoder.name": "convnet", "encoder.weights": "random", "image_size": 16, "batch_size": 16}
METHODS = {
    "default": {},
    "paper": {"method": "fopro_paper", "encoder.trained_share": 0.25, "epochs": "2,1,1,2"},
}


def check_labels(run, photos):
    labels = [answer.label for answer in fopro.load(run).predict(photos, unknown=False)]
    assert labels == list(COLOURS), f"{run} answered {labels}."


assert Path(fopro.__file__).is_relative_to(sys.prefix), "This is not the installed package."
for module in pkgutil.walk_packages(fopro.__path__, "fopro_jax."):
    if module.name != "fopro_jax.__main__":
        importlib.import_module(module.name)

rng = np.random.default_rng(0)
for split, count in {"web": 16, "real": 2, "test": 1}.items():
    for name, colour in COLOURS.items():
        Path(split, name).mkdir(parents=True)
        for number in range(count):
            pixels = np.clip(colour + rng.normal(0, 30, (6, 6, 1)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).resize((48, 40)).save(Path(split, name, f"{number}.jpg"))

for run, settings in METHODS.items():
    flags = [f"--config.{key}={value}" for key, value in (SMALL | settings).items()]
    assert (
        main(["train", "--web=web", "--real=real", "--test=test", f"--workdir={run}", *flags]) == 0
    )
    check_labels(run, "test")
fopro.load("default").export("model.onnx")  # It checks itself.
check_labels(shutil.copytree(STORED / "run", "stored"), STORED / "photos")
fopro.evaluate_fewshot(STORED / "features.npz", method="protonet", ways=3, queries=4, episodes=5)
