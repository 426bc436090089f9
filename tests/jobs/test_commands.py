"""`train`, `evaluate` and `predict` as a user meets them."""

import csv
import json
import shutil
import subprocess
import sys

import filelock
import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from fopro_jax.cli.main import main
from fopro_jax.config import load_config
from fopro_jax.data.views import FixedView
from fopro_jax.encoders.registry import load_variables
from fopro_jax.model.storage import load_model
from fopro_jax.training import devices
from fopro_jax.training.checkpoints import saved_steps


def refusal(command, capsys):
    capsys.readouterr()
    assert main(command) == 2
    [message] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("fopro:")]
    return message


def test_a_run_writes_its_verdicts_metrics_and_logs(colours):
    run = colours.unbroken()
    with (run / "labels.csv").open() as stream:
        rows = {row["path"]: row for row in csv.DictReader(stream)}
    assert len(rows) == 75
    assert (rows["blue/wrong.jpg"]["verdict"], rows["blue/wrong.jpg"]["label"]) == (
        "relabel",
        "red",
    )
    unreadable = {
        path: row["reason"] for path, row in rows.items() if row["verdict"] == "unreadable"
    }
    assert unreadable == {
        "red/page.jpg": "not an image (looks like a web page)",
        "red/empty.jpg": "empty file",
        "red/cut.jpg": "cut off",
    }
    metrics = colours.metrics(run)
    assert (metrics["test_accuracy"], metrics["devices"], metrics["resumed_from_step"]) == (1, 4, 0)
    # The photos of a colour are near copies, so they are worth as few as three.
    assert metrics["estimated_accuracy"] == 1 > metrics["estimated_accuracy_interval"][0] > 0.4
    assert not (run / "checkpoints").exists()
    run = colours.unbroken("paper")
    events = EventAccumulator(str(run / "logs"))
    events.Reload()
    assert events.Tensors("loss")[-1].step == colours.metrics(run)["steps"]


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_moved_run_evaluates_to_the_same_figure_and_predicts(colours, tmp_path, capsys, recipe):
    run = shutil.copytree(colours.unbroken(recipe), tmp_path / "moved")
    capsys.readouterr()
    assert main(["evaluate", str(run), f"--test={colours.root / 'test'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == colours.metrics(run)["test_accuracy"]
    if recipe == "default":
        assert (
            main(["predict", str(run), str(colours.root / "test/green/0.jpg"), "--no-unknown"]) == 0
        )
        assert [row["label"] for row in csv.DictReader(capsys.readouterr().out.splitlines())] == [
            "green"
        ]


def test_classes_match_by_name_whatever_is_missing_or_differently_spelt(colours, tmp_path, capsys):
    shutil.copytree(colours.root / "test/red", tmp_path / "RED ")
    run = colours.unbroken()
    capsys.readouterr()
    assert main(["evaluate", str(run), f"--test={tmp_path}", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["class_accuracy"] == {"red": 1}
    assert "no images of 'blue', 'green'" in output.err


def test_only_the_trained_blocks_change(colours):
    start = load_variables("convnet", "random", image_size=16)["params"]
    trained = load_model(colours.unbroken("paper")).encoders[0].variables["params"]
    same = [
        np.array_equal(start[b]["conv"]["kernel"], trained[b]["conv"]["kernel"])
        for b in sorted(start)
    ]
    assert same == [True, True, True, False]


def test_the_default_recipe_can_train_the_encoder_under_pmap_in_bfloat16(colours, tmp_path):
    more = [
        "encoder.trained_share=1",
        "parallel=pmap",
        "precision=bfloat16",
        "epochs=4,0,0,2",
        "adapt.contrast=1",
        "views.weak.ops=tilt,exposure",
    ]
    assert main(colours.command(tmp_path, *(f"--config.{x}" for x in more), recipe="adapted")) == 0
    metrics = colours.metrics(tmp_path)
    assert metrics["test_accuracy"] == 1 and metrics["verdicts"]["unreadable"] == 3
    assert {"prototype", "instance"} <= metrics["history"][-1].keys()
    assert {
        leaf.dtype for leaf in jax.tree.leaves(load_model(tmp_path).encoders[-1].variables)
    } == {np.dtype("float32")}


def test_frozen_work_is_done_once_for_each_content_wherever_it_lies(colours, tmp_path, monkeypatch):
    colours.unbroken()
    for split in ("web", "real", "test"):
        shutil.copytree(colours.root / split, tmp_path / split)
    with (tmp_path / "web/red/1.jpg").open("ab") as stream:
        stream.write(b"\0")
    views, cut = [], FixedView.of
    monkeypatch.setattr(FixedView, "of", lambda view, x: views.append(view.name) or cut(view, x))
    assert main(colours.command(tmp_path / "run", data=tmp_path)) == 0
    assert views == ["centre"]


def test_a_finished_run_is_never_replaced_unasked(colours, tmp_path, capsys):
    run = shutil.copytree(colours.unbroken(), tmp_path / "run")
    before = (run / "metrics.json").read_bytes()
    capsys.readouterr()
    assert main(colours.command(run)) == 0
    assert "Test accuracy: 100.0%" in capsys.readouterr().out
    assert "seed was 0, not 1" in refusal(colours.command(run, "--config.seed=1"), capsys)
    assert "--shots was not given" in refusal(colours.command(run, "--shots=1"), capsys)
    with filelock.FileLock(run / ".lock"):
        assert "Another run is using" in refusal(colours.command(run, "--overwrite"), capsys)
    assert (run / "metrics.json").read_bytes() == before
    assert main(colours.command(run, "--overwrite")) == 0
    assert (run / "metrics.json").read_bytes() != before
    colours.assert_same(run)


@pytest.mark.parametrize("name", ["config.json", "labels.csv", "logs"])
def test_a_folder_of_the_users_own_is_left_alone_even_with_overwrite(
    colours, tmp_path, capsys, name
):
    (tmp_path / name).write_text('{"mine": 1}')
    assert "not a run folder" in refusal(colours.command(tmp_path, "--overwrite"), capsys)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--web=nowhere", "nowhere"),
        ("--config.batch_sise=8", "Did you mean 'batch_size'?"),
        ("--config.batch_size=many", "takes a value like"),
        ("--config.batch_size=0", "must be from 2"),
        ("--config.shot_share=nan", "shot_share"),
        ("--config.method=best", "Choose from: recipe"),
        ("--config.views.test=centre,left", "cannot be 'left'"),
        ("--config.epochs=3", "one number for each stage"),
        ("--config.encoder.name=dinov2_small", "multiple of 14"),
        ("--config=fewshot", "config"),
        ("--shots=-1", "0 or more"),
        ("--not=soup", "needs an encoder that reads words"),
        ("--config.encoders=clip", "no encoder 'clip'"),
    ],
)
def test_a_mistake_gets_one_line_and_no_run_folder(colours, tmp_path, capsys, more, message):
    assert message in refusal(colours.command(tmp_path / "run", more), capsys)
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_run_whose_path_is_not_utf8_is_refused_and_not_called_damaged(colours, tmp_path, capsys):
    run, photo = tmp_path / "caf\udce9", str(colours.root / "test/green/0.jpg")
    trained = str(colours.unbroken("default"))
    assert "not UTF-8" in refusal(colours.command(run), capsys)
    assert "not UTF-8" in refusal(["add-class", trained, "new", photo, f"--output={run}"], capsys)
    shutil.copytree(trained, run)
    assert "not UTF-8" in refusal(["predict", str(run), photo], capsys)


@pytest.mark.parametrize("more", [[], ["--web=~/web"], ["--web-root=."]])
def test_a_run_never_writes_among_the_images(colours, capsys, monkeypatch, more):
    monkeypatch.setenv("HOME", str(colours.root))
    assert "is inside" in refusal(colours.command(colours.root / "web/run", *more), capsys)


def test_nan_stops_the_run_before_any_checkpoint(colours, tmp_path, capsys):
    command = colours.command(tmp_path, "--config.optimizer.learning_rate=1e30", recipe="paper")
    assert "NaN" in refusal(command, capsys)
    assert not saved_steps(tmp_path / "checkpoints")


def test_running_out_of_memory_says_what_to_lower_and_that_needs_no_overwrite(
    colours, tmp_path, capsys, monkeypatch
):
    with monkeypatch.context() as patch:
        too_much = lambda *_: jax.numpy.ones(2**46, "uint8").block_until_ready()  # noqa: E731
        patch.setattr(devices.Devices, "compile_step", lambda *_: too_much)
        assert "Lower --config.batch_size" in refusal(
            colours.command(tmp_path, "--config.shot_share=0.5", recipe="paper"), capsys
        )
    assert main(colours.command(tmp_path, recipe="paper")) == 0


def test_words_and_numbers_become_tuples_as_a_shell_leaves_them():
    typed = {"views.test": "centre", "views.shots": "(centre, whole)", "epochs": "1,2,3,4.5"}
    config = load_config("default", typed)
    assert (config.views.test, config.views.shots) == (("centre",), ("centre", "whole"))
    assert config.epochs == (1, 2, 3, 4.5)


def test_help_imports_nothing_heavy():
    code = "import sys, fopro_jax.cli.main as cli; cli.build_parser(); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"jax", "numpy"} & set(modules.stdout.split())
