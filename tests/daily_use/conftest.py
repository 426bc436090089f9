"""One tiny run that all these tests share. Its classes are colours with awkward names."""

import csv
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from fopro_jax.cli.main import main

COLOURS = {"<b>x": (200, 50, 50), "=1+1": (50, 180, 60), "unknown": (50, 70, 200)}
SETTINGS = {
    "encoder.name": "convnet",
    "encoder.weights": "random",
    "image_size": 16,
    "encoders": "encoder",
}
ODD_NAME = os.fsdecode(b'=1+1/<!--<script>"caf\xe9", 1.jpg')


def paint(colour, rng):
    blotches = np.clip(np.array(colour) + rng.normal(0, 30, (6, 6, 1)), 0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize((96, 80), Image.Resampling.BICUBIC)


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("task"), np.random.default_rng(0)
    for split, count in (("web", 24), ("real", 4), ("test", 8)):
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                paint(colour, rng).save(root / split / name / f"{number}.jpg")
    web = root / "web"
    paint(COLOURS["<b>x"], rng).save(web / ODD_NAME)
    paint(COLOURS["=1+1"], rng).save(web / "unknown/0.jpg")
    (web / "unknown/page.jpg").write_text("<html>Not found</html>")
    Image.open(root / "test/unknown/0.jpg").resize((72, 60)).save(web / "unknown/leak.webp")
    shutil.copy(web / "<b>x/1.jpg", web / "<b>x/twin.jpg")
    shutil.copy(root / "test/=1+1/0.jpg", root / "real/=1+1/3.jpg")
    unavailable = paint((128, 128, 128), rng)
    for name in COLOURS:
        unavailable.save(web / name / "unavailable.png")

    def train(run, *more):
        sources = [f"--{name}={root / name}" for name in ("web", "real", "test")]
        settings = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
        return main(["train", *sources, f"--workdir={run}", *settings, *map(str, more)])

    def photo(colour, seed):
        return paint(COLOURS.get(colour, colour), np.random.default_rng(seed))

    return SimpleNamespace(
        root=root, web=web, train=train, photo=photo, settings=SETTINGS, odd_name=ODD_NAME
    )


@pytest.fixture(scope="session")
def run(task):
    assert task.train(task.root / "run") == 0
    return task.root / "run"


@pytest.fixture
def own_run(run, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture(scope="session")
def classifier(run):
    import fopro_jax

    return fopro_jax.load(run)


@pytest.fixture(scope="session")
def labels():
    """labels(run) is labels.csv by path, read without this package."""

    def read(run):
        with (run / "labels.csv").open(newline="", errors="surrogateescape") as stream:
            rows = [
                {key: cell.removeprefix("'") for key, cell in row.items()}
                for row in csv.DictReader(stream)
            ]
        return {row["path"]: row for row in rows}

    return read
