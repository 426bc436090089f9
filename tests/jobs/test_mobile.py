"""A small network that the frozen encoders teach, on the tiny task."""

import shutil

import numpy as np
import onnx
import pytest

import fopro_jax as fopro
from fopro_jax.app.session import Session
from fopro_jax.cli.main import main
from fopro_jax.jobs.encoding import load_encoded
from fopro_jax.webly.distillation import Distillation
from tests.jobs.conftest import COLOURS
from tests.jobs.test_abilities import applied, paint


def test_the_model_is_the_student_alone_and_is_scored_beside_its_teacher(colours, capsys):
    run = colours.unbroken("student")
    metrics, (encoder,) = colours.metrics(run), fopro.load(run).model.encoders
    assert not encoder.fingerprint and fopro.load(run).model.text is None
    assert metrics["teacher"]["test_accuracy"] == metrics["test_accuracy"] == 1
    assert (run / "labels.csv").read_bytes() == (colours.unbroken() / "labels.csv").read_bytes()
    assert main(colours.command(run, recipe="student")) == 0
    assert "Teacher's test accuracy: 100.0%; this model's: 100.0%" in capsys.readouterr().out


@pytest.mark.parametrize("has_room", [False, True])
def test_features_that_confuse_the_classes_are_not_imitated(
    colours, tmp_path, monkeypatch, has_room
):
    monkeypatch.setattr("fopro_jax.recipe.priors.has_room", lambda _: has_room)
    assert main(colours.command(tmp_path, recipe="student")) == 0
    assert (colours.metrics(tmp_path)["history"][-1]["features"] == 0) == has_room


def test_apply_refits_the_students_head(colours, tmp_path):
    run = shutil.copytree(colours.unbroken("student"), tmp_path / "run")
    before = fopro.load(run).model
    state = applied(session := Session(run, {}), "green/3.jpg", "drop")
    session.close()
    after = fopro.load(run).model
    assert state["encoderIsBehind"] and not state["saveProblem"]
    assert state["quality"]["teacher"] == state["quality"]["test"]["value"] == 1
    assert len(after.encoders) == 1
    assert not np.array_equal(before.head.logits.kernel, after.head.logits.kernel)


def test_a_fine_tuned_run_and_unlabelled_photos_teach_too(colours, tmp_path, monkeypatch):
    methods, stages = [], Distillation.stages
    monkeypatch.setattr(Distillation, "stages", lambda self: methods.append(self) or stages(self))
    (tmp_path / "pool").mkdir()
    for number, colour in enumerate(4 * [*COLOURS.values()]):
        paint(colour, [1, number]).save(tmp_path / f"pool/{number:02}.jpg")
    teacher, run = colours.unbroken("adapted"), tmp_path / "run"
    more = f"--teacher={teacher}", f"--unlabelled={tmp_path / 'pool'}"
    assert main(colours.command(run, *more, recipe="student")) == 0

    ours, theirs = load_encoded(run), load_encoded(teacher)
    known = len(theirs.features)
    np.testing.assert_array_equal(ours.features[:known], theirs.features[:])
    assert ours.has_trained.tolist() == theirs.has_trained.tolist() + [False] * 12
    ((sampler, prior),) = ((one.sampler, one.prior) for one in methods)
    drawn = np.concatenate([sampler.rows(step) for step in range(8)])
    pool = drawn[drawn >= known]
    assert len(pool) > len(drawn) / 8
    assert prior.likeliest()[0][pool].tolist() == [[2, 1, 0][k % 3] for k in pool - known]


@pytest.mark.parametrize(
    ("teacher", "recipe", "message"),
    [("default", "student", "no fine-tuned encoder"), ("adapted", "default", "--config mobile")],
)
def test_a_teacher_that_cannot_teach_is_refused(
    colours, tmp_path, capsys, teacher, recipe, message
):
    option = f"--teacher={colours.unbroken(teacher)}"
    assert main(colours.command(tmp_path, option, recipe=recipe)) == 2
    assert message in capsys.readouterr().err


def test_a_student_does_not_replace_its_teachers_run_unasked(colours, tmp_path, capsys):
    run = shutil.copytree(colours.unbroken(), tmp_path / "run")
    assert main(colours.command(run, recipe="student")) == 2
    assert "holds a different run" in capsys.readouterr().err


def test_mobilenets_file_is_small_standard_and_fit_for_phones(colours, tmp_path):
    from onnxruntime.tools.mobile_helpers.usability_checker import analyze_model

    settings = {"encoders": "convnet=random", "encoder.weights": "random", "image_size": 32}
    settings |= {"epochs": "0,0,0,1", "min_epoch_steps": 2, "batch_size": 40}
    settings |= {"encoder.trained_share": 0.27}
    config, file = fopro.load_config("mobile", settings), tmp_path / "model.onnx"
    fopro.train(
        colours.root / "web", colours.root / "real", workdir=tmp_path / "mine", config=config
    )
    fopro.load(tmp_path / "mine").export(file)
    model = onnx.load(file)
    assert file.stat().st_size < 8e6 and analyze_model(file)
    assert {node.domain for node in model.graph.node} == {""}
    assert not {"Max", "Min"} & {node.op_type for node in model.graph.node}  # WebGPU lacks them.
    about = {entry.key: entry.value for entry in model.metadata_props}
    assert [about[key] for key in ("run", "version", "licences")] == [
        "mine",
        fopro.__version__,
        "Apache-2.0",
    ]
