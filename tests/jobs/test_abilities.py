"""Whatever made a model, it can do what the others can."""

import dataclasses
import errno
import shutil
import time
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.app.session import Session
from fopro_jax.cli.main import main
from fopro_jax.encoders import registry
from fopro_jax.features import texts
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.training.checkpoints import Checkpoints, saved_steps
from fopro_jax.webly.adaptation import Adaptation
from tests.jobs.conftest import COLOURS, RECIPES

YELLOW = (220, 220, 30)


def paint(colour, seed=0):
    pixels = np.clip(colour + np.random.default_rng(seed).normal(0, 30, (6, 6, 1)), 0, 255)
    return Image.fromarray(pixels.astype(np.uint8)).resize((48, 40))


def applied(session, path, choice):
    """The app's state once this answer has been applied and saved."""
    session.decide(session.edition, [session.run.catalogue.paths.index(path)], choice)
    session.apply()
    while (state := session.state())["saving"]:
        time.sleep(0.05)
    return state


@pytest.mark.parametrize("recipe", ["default", "adapted", "student", "paper"])
def test_every_model_says_unknown_and_changes_its_classes(colours, tmp_path, recipe):
    classifier = fopro.load(colours.unbroken(recipe))
    assert classifier.with_strictness(0.3).predict(paint((255, 255, 255)))[0].is_unknown
    larger = classifier.add_class("yellow", [paint(YELLOW, 1)])
    larger.add_class("red", paint((250, 0, 250), 1)).save(tmp_path / "larger")
    photos = [paint(YELLOW), paint((250, 0, 250)), paint(COLOURS["green"])]
    answers = fopro.load(tmp_path / "larger").predict(photos, unknown=False)
    assert [one.label for one in answers] == ["yellow", "red", "green"]


def test_a_trained_encoder_keeps_the_names_and_the_estimate(colours, tmp_path, monkeypatch):
    """The text tower is a stand-in, which gives the features of a picture of the colour named."""
    reader = dataclasses.replace(registry.ENCODERS["convnet"], text_logits=(100.0, 0.0))
    monkeypatch.setitem(registry.ENCODERS, "convnet", reader)
    monkeypatch.setattr("fopro_jax.jobs.plan.Plan.text", texts.TextEncoder("convnet", "pretrained"))
    frozen = fopro.load(colours.unbroken()).model

    def text_vectors(phrases, *_, **__):
        palette = COLOURS | {"yellow": YELLOW}
        pictures = [
            paint(palette[x.strip(".").split()[-1]], zlib.crc32(x.encode())) for x in phrases
        ]
        return np.stack([one.features for one in frozen.run(pictures, "")])

    monkeypatch.setattr(texts, "text_vectors", text_vectors)
    assert main(colours.command(tmp_path, recipe="adapted")) == 0
    metrics, classifier = colours.metrics(tmp_path), fopro.load(tmp_path)
    assert metrics["steps"] and metrics["estimated_accuracy"] == 1 and not metrics["unused_names"]
    assert [bool(one.fingerprint) for one in classifier.model.encoders] == [True, False]
    answers = classifier.add_class("yellow").predict([paint(YELLOW), paint(COLOURS["red"])])
    assert [one.top[0][0] for one in answers] == ["yellow", "red"]


def test_fine_tuning_a_finished_run_keeps_its_corrections_and_features(
    colours, tmp_path, monkeypatch, capsys
):
    methods, stages = [], Adaptation.stages
    monkeypatch.setattr(Adaptation, "stages", lambda self: methods.append(self) or stages(self))
    (file := tmp_path / "mine.csv").write_text("path,verdict\ngreen/3.jpg,keep\n")
    run, pool = tmp_path / "run", f"--unlabelled={tmp_path / 'pool'}"
    (tmp_path / "pool").mkdir()
    for number, colour in enumerate(COLOURS.values()):
        paint(colour, number).save(tmp_path / f"pool/{number}.jpg")
    assert main(colours.command(run, pool, f"--corrections={file}")) == 0
    # It names no command, since `--config finetune` has other encoders than this run.
    assert "Fine-tuning is unlikely to help.\n" in capsys.readouterr().out
    encoders, runner = [], FrozenEncoder.runner
    monkeypatch.setattr(FrozenEncoder, "runner", lambda x, n: encoders.append(x) or runner(x, n))
    assert main(colours.command(run, pool, recipe="adapted")) == 0

    assert encoders and not any(one.fingerprint for one in encoders)
    ((roster, prior),) = ((one.roster, one.prior) for one in methods)
    assert np.sum(roster.verified & roster.web) == 1 and roster.included[-3:].any()
    likeliest = prior.candidates[np.arange(len(roster)), prior.shares.argmax(axis=1)]
    assert np.sum((likeliest != roster.given) & roster.web & roster.included) == 1  # blue/wrong.jpg
    assert "finetune" not in colours.metrics(run) and colours.metrics(run)["corrections"] == 1


def test_clean_can_fine_tune_but_not_on_one_class(colours, tmp_path, capsys):
    def clean(web, run):
        settings = (f"--config.{key}={value}" for key, value in RECIPES["adapted"].items())
        return main(["clean", str(web), f"--workdir={run}", *settings])

    assert clean(colours.root / "web", tmp_path / "run") == 0
    assert colours.metrics(tmp_path / "run")["steps"] and not (tmp_path / "run/model").exists()
    assert "blue/wrong.jpg,blue,relabel,red" in (tmp_path / "run/labels.csv").read_text()
    assert clean(colours.root / "web/blue", tmp_path / "one") == 2
    assert "two classes or more" in capsys.readouterr().err


def test_a_fine_tune_resumes_bit_for_bit(colours, tmp_path, monkeypatch):
    save = Checkpoints.save

    def stopping(self, state, history):
        save(self, state, history)
        if state.step == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", stopping)
        assert main(colours.command(tmp_path, "--config.checkpoint_seconds=0", recipe="adapted"))
    assert main(colours.command(tmp_path, recipe="adapted")) == 0
    assert colours.metrics(tmp_path)["resumed_from_step"] == 5
    colours.assert_same(tmp_path, "adapted")


def test_apply_obeys_at_once_and_the_command_then_trains_the_encoder_again(colours, tmp_path):
    run = shutil.copytree(colours.unbroken("adapted"), tmp_path / "run")
    before, steps = fopro.load(run).model, saved_steps(run / "checkpoints")
    session = Session(run, {})
    assert not session.state()["encoderIsBehind"]
    state = applied(session, "green/3.jpg", "drop")
    assert state["encoderIsBehind"]
    assert (
        state["can"]["apply"]
        and not state["saveProblem"]
        and state["quality"]["estimate"]["value"] == 1
    )
    assert "green/3.jpg,green,outlier,,0.0,your correction" in (run / "labels.csv").read_text()
    after = fopro.load(run).model

    def kernel(model):
        return model.encoders[-1].variables["params"]["block_03"]["conv"]["kernel"]

    assert np.array_equal(kernel(before), kernel(after))
    assert not np.array_equal(before.head.logits.kernel, after.head.logits.kernel)
    assert saved_steps(run / "checkpoints") == steps and colours.metrics(run)["history"]
    assert main(colours.command(run, recipe="adapted")) == 0
    assert not np.array_equal(kernel(before), kernel(fopro.load(run).model))
    assert not session.state()["encoderIsBehind"]
    session.close()


def test_apply_saves_where_an_open_file_cannot_be_replaced(colours, tmp_path, monkeypatch):
    """Windows has that rule."""
    run, replace = shutil.copytree(colours.unbroken(), tmp_path / "run"), Path.replace

    def as_on_windows(source, target):
        if str(Path(target).resolve()) in [one.path for one in psutil.Process().open_files()]:
            raise PermissionError(errno.EACCES, "It is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    state = applied(session := Session(run, {}), "green/3.jpg", "drop")
    session.close()
    assert not state["saveProblem"] and colours.metrics(run)["corrections"] == 1


def test_a_save_that_fails_half_way_is_shown(colours, tmp_path, monkeypatch):
    run, replace = shutil.copytree(colours.unbroken(), tmp_path / "run"), Path.replace

    def failing(source, target):
        if Path(target) == run / "features.npz":
            raise PermissionError(errno.EACCES, "It is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    applied(session := Session(run, {}), "green/3.jpg", "drop")
    assert "another process" in session.state()["saveProblem"]
    session.close()


def test_a_frozen_pass_that_runs_out_of_memory_gives_advice_that_applies(colours, monkeypatch):
    def exhausted(_):
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes.")

    classifier = fopro.load(colours.unbroken())
    monkeypatch.setattr(FrozenEncoder, "_compiled", staticmethod(exhausted))
    with pytest.raises(fopro.FoproError, match="JAX_PLATFORMS=cpu"):
        classifier.predict(paint(YELLOW))
