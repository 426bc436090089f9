"""Whole runs on all devices. A CPU runs them too, with an accelerator's branches."""

import jax
import numpy as np
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.training.checkpoints import Checkpoints
from tests.accelerator.targets import inexact_products

pytestmark = pytest.mark.accelerator

COLOURS = {"blue": (60, 70, 200), "green": (60, 180, 60), "red": (200, 60, 60)}
SETTINGS = {
    "method": "fopro_paper",
    "precision": "float32",
    "encoder.name": "convnet",
    "encoder.weights": "random",
    "encoder.trained_share": 0.25,
    "image_size": 16,
    "batch_size": 16,
    "epochs": (2, 1, 1, 2),
    "min_epoch_steps": 10,
    "log_steps": 5,
    "fopro.queue_length": 24,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("accelerator"), np.random.default_rng(0)
    for split, count in {"web": 12, "real": 2, "test": 1}.items():
        for name, colour in COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.normal(colour, 20, (16, 16, 3)).clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(root / split / name / f"{number}.png")
    return root


def train(root, run):
    config = fopro.load_config("default", SETTINGS)
    return fopro.train(root / "web", root / "real", workdir=root / run, config=config)


@pytest.fixture(scope="module")
def unbroken(root):
    """The metrics and the answers of a run. Every program that it compiles is in `programs`."""
    jax.config.update("jax_dump_ir_to", str(root / "programs"))
    try:
        metrics = train(root, "unbroken")
        return metrics, fopro.load(root / "unbroken").predict(root / "test", unknown=False)
    finally:
        jax.config.update("jax_dump_ir_to", "")


@pytest.mark.parametrize("trained_share", [0.0, 1.0])
def test_the_default_recipe_runs_on_workers_and_exports(root, tmp_path, monkeypatch, trained_share):
    """With the default encoders at their real sizes but for the image's, on drawn weights."""
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setenv("FOPRO_WORKERS", "2")
    settings = {"encoders": "encoder", "encoder.weights": "random", "image_size": 28}
    if jax.default_backend() != "cpu":  # There these would take minutes, and show nothing new.
        settings["encoders"] = "siglip2_base=random,encoder"
    else:
        settings["encoder.name"] = "convnet"
    if trained_share:
        settings |= {"encoder.trained_share": 1.0, "batch_size": 16, "epochs": (1, 0, 0, 0)}
    config = fopro.load_config("default", settings)
    metrics = fopro.train(root / "web", root / "real", workdir=tmp_path / "run", config=config)
    assert metrics["estimated_accuracy"] == 1
    fopro.load(tmp_path / "run").export(tmp_path / "model.onnx")
    photos = np.stack([Image.open(root / "test" / name / "0.png") for name in COLOURS])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"images": photos})[0].argmax(axis=1).tolist() == [0, 1, 2]


def test_a_run_learns_on_every_device(unbroken):
    metrics, answers = unbroken
    assert metrics["devices"] == jax.device_count()
    assert [answer.label for answer in answers] == list(COLOURS)


def test_a_float32_run_rounds_no_product(root, unbroken):
    programs = {path.name: path.read_text() for path in (root / "programs").glob("*")}
    assert sum("dot_general" in text for text in programs.values()) >= 4
    assert [name for name, text in programs.items() if inexact_products(text)] == []


def test_a_stopped_run_resumes(root, unbroken, monkeypatch):
    save = Checkpoints.save

    def save_and_stop(self, state, history):
        save(self, state, history)
        if state.step == 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train(root, "stopped")
    metrics = train(root, "stopped")
    assert (metrics["resumed_from_step"], metrics["steps"]) == (30, 60)
    # A GPU adds in no fixed order, so two runs of it differ a little.
    for window, expected in zip(metrics["history"], unbroken[0]["history"], strict=True):
        assert window["loss"] == pytest.approx(expected["loss"], rel=0.02, abs=0.01)
