"""A tiny task, and runs of the real command on it."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from fopro_jax.cli.main import main
from fopro_jax.formats.trees import load_tree
from fopro_jax.training.checkpoints import saved_steps

COLOURS = {"red": (200, 60, 60), "green": (60, 180, 60), "blue": (60, 70, 200)}
_ENCODER = {"encoder.name": "convnet", "encoder.weights": "random", "image_size": 16}
# Three blocks are frozen and cached, and the last has batch statistics to restore.
_TRAINER = {
    "encoder.trained_share": 0.25,
    "epochs": "2,2,2,3",
    "batch_size": 16,
    "min_epoch_steps": 2,
}
RECIPES = {
    "default": _ENCODER | {"encoders": "encoder"},
    "adapted": _ENCODER | _TRAINER | {"encoders": "encoder"},
    "student": _ENCODER | _TRAINER | {"encoders": "encoder", "student.alone": True},
    "paper": _ENCODER | _TRAINER | {"method": "fopro_paper", "fopro.queue_length": 24},
}


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for split, count in (("web", 24), ("real", 4), ("test", 8)):
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = np.clip(colour + rng.normal(0, 30, (6, 6, 1)), 0, 255).astype(np.uint8)
                Image.fromarray(pixels).resize((48, 40)).save(root / split / name / f"{number}.jpg")
    (root / "web/red/0.jpg").rename(root / "web/blue/wrong.jpg")
    (root / "web/red/page.jpg").write_text("<!DOCTYPE html><html>Not found</html>")
    (root / "web/red/empty.jpg").touch()
    (root / "web/red/cut.jpg").write_bytes((root / "web/red/1.jpg").read_bytes()[:-200])

    def command(run, *more, recipe="default", data=root):
        sources = [f"--{name}={data / name}" for name in ("web", "real", "test")]
        settings = [f"--config.{key}={value}" for key, value in RECIPES[recipe].items()]
        return ["train", *sources, f"--workdir={run}", *settings, *map(str, more)]

    finished = {}

    def unbroken(recipe="default"):
        if recipe not in finished:
            assert main(command(root / recipe, recipe=recipe)) == 0
            finished[recipe] = root / recipe
        return finished[recipe]

    def assert_same(run, recipe="default"):
        """Bit for bit: the whole last state, the model, and labels.csv."""
        from jax import tree

        def outcome(run):
            last = [run / "checkpoints" / str(k) for k in saved_steps(run / "checkpoints")[-1:]]
            arrays = [
                load_tree(path)[0] for path in (*last, run / "model", run / "model/encoders/0")
            ]
            return [np.asarray(leaf).tobytes() for leaf in tree.leaves(arrays)]

        assert outcome(run) == outcome(unbroken(recipe))
        assert (run / "labels.csv").read_bytes() == (unbroken(recipe) / "labels.csv").read_bytes()

    def metrics(run):
        return json.loads((run / "metrics.json").read_text())

    return SimpleNamespace(
        root=root, command=command, unbroken=unbroken, assert_same=assert_same, metrics=metrics
    )
