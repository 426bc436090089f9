"""What earlier versions stored keeps opening. Never regenerate a fixture: add the next format's.

The run in `format_1` is a frozen random ConvNet on three classes of generated colour patches.
Its `project` has such images, three runs on them, and what that release answered.
`format_2` has a run of two encoders on the same images, and its model with classes edited.
`format_3` has the same run.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.config import load_config
from fopro_jax.jobs import records
from fopro_jax.jobs.export_cleaned import read_cleaned
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.jobs.kept_corrections import read_kept
from fopro_jax.jobs.revising import judge_again
from fopro_jax.jobs.run_folder import claim
from fopro_jax.jobs.settings import complete
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.training.checkpoints import latest_params

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"


def test_a_format_1_run_opens_whole():
    run, photos = STORED / "run", STORED / "photos"
    answers = fopro.load(run).predict(photos, unknown=False)
    assert [one.label for one in answers] == ["blue", "green", "red"]
    assert latest_params(run / "checkpoints")["classifier"]["kernel"].shape == (128, 3)
    assert len(read_cleaned(run)) == 23
    corrections = read_kept(run, open_sets(photos, None, {}, None, 0).catalogue)
    assert {key.path: entry for key, entry in corrections.items()} == {"red/0.png": ("outlier", "")}


def test_a_format_1_feature_file_opens():
    result = fopro.evaluate_fewshot(
        STORED / "features.npz", method="protonet", ways=3, queries=4, episodes=5
    )
    assert result.accuracy == 1


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(fopro.FoproError, match="Upgrade"), claim(run, record, overwrite=True):
        pass
    assert (run / "model").is_dir()


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A copy to work in. Git does not keep the times of the images, which the runs have noted."""
    monkeypatch.chdir(shutil.copytree(STORED / "project", tmp_path / "project"))
    for image in Path().rglob("*.png"):
        os.utime(image, ns=(10**18, 10**18))
    return json.loads(Path("expected.json").read_text())


@pytest.mark.parametrize("run", ["corrected", "added"])
def test_a_format_1_model_predicts_the_same_exports_and_takes_a_class(project, run):
    classifier, expected = fopro.load(run), project["predictions"][run]
    answers = classifier.predict(["test", "others"])
    assert [[one.label, *one.top[0]] for one in answers] == [
        [label, best, pytest.approx(chance, abs=2e-3)] for label, best, chance in expected
    ]
    classifier.export("model.jax")
    exported = jax.export.deserialize(bytearray(Path("model.jax").read_bytes()))
    result = exported.call(np.stack([Image.open(one.path) for one in answers]))
    assert [classifier.class_names[k] for k in result["probabilities"].argmax(1)] == [
        row[1] for row in expected
    ]
    assert main(["add-class", run, "black", "others/black0.png", "--output=larger"]) == 0
    labels = [one.label for one in fopro.load("larger").predict(["test", "others/black1.png"])]
    assert labels == [*(row[0] for row in expected[:6]), "black"]


def test_the_same_command_on_a_finished_format_1_run_changes_nothing(project, capsys):
    def files():
        return {
            path: path.read_bytes() for path in Path("corrected").rglob("[!.]*") if path.is_file()
        }

    before, command = files(), [*project["commands"]["corrected"], "--workdir=corrected"]
    Path("again.csv").write_bytes(Path("corrected/corrections.csv").read_bytes())
    assert main(command) == main([*command, "--corrections=again.csv"]) == 0
    assert "Test accuracy: 100.0% on 6 images" in capsys.readouterr().out
    assert files() == before
    assert fopro.export_cleaned("corrected", "cleaned") == 24
    assert main([*command, "--config.calibrated.ridge=5"]) == 2
    assert main([*command, "--overwrite"]) == 0
    assert json.loads(Path("corrected/metrics.json").read_text())["corrections"] == 3


def test_an_unfinished_format_1_run_resumes_to_that_releases_losses(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)  # Its pixels were Pillow's.
    assert main([*project["commands"]["unfinished"], "--workdir=unfinished"]) == 0
    metrics = json.loads(Path("unfinished/metrics.json").read_text())
    assert metrics["resumed_from_step"] == 13
    # The stop closed a window early, so step 14's mean is over other steps.
    ours, theirs = (
        [one for one in run["history"] if one["step"] > 14] for run in (metrics, project)
    )
    assert len(ours) == 9
    for window, expected in zip(ours, theirs, strict=True):
        assert window.pop("stage") == expected.pop("stage")
        assert window == pytest.approx(expected, rel=0.01, abs=1e-3)


@pytest.fixture(params=[2, 3])
def later(project, request):
    shutil.copytree(STORED.with_name(f"format_{request.param}"), Path(), dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_text())


def test_a_later_model_predicts_the_same_and_takes_a_class(later):
    for run, expected in later["predictions"].items():
        classifier = fopro.load(run)
        assert [[one.label, *one.top[0]] for one in classifier.predict(["test", "others"])] == [
            [label, best, pytest.approx(chance, abs=2e-3)] for label, best, chance in expected
        ]
        classifier.add_class("yellow", "others/yellow0.png").save(f"{run}_larger")
        assert fopro.load(f"{run}_larger").predict("others/yellow1.png")[0].label == "yellow"


def test_a_later_run_is_finished_and_can_be_reviewed(later):
    before = Path("trained/metrics.json").read_bytes()
    assert main([*later["command"], "--workdir=trained"]) == 0
    assert Path("trained/metrics.json").read_bytes() == before
    with pytest.raises(fopro.FoproError, match="learnt from all"):
        fopro.load("trained").evaluate("real")
    run = StoredRun.open(Path("trained"), {})
    assert len(run.answers) == len(read_kept(run.folder, run.catalogue)) == 3
    assert run.read(0) == Path("web", run.findings.files[0].path).read_bytes()
    again = judge_again(run, run.answers).files
    assert [one.label for one in again] == [one.label for one in run.findings.files]
    assert fopro.export_cleaned("trained", "cleaned") == len(read_cleaned(Path("trained"))) > 0


@pytest.mark.parametrize(
    ("name", "then"),
    [
        ("default", {"calibrated.ridge": 2.0, "calibrated.shot_weight": 0.4}),
        ("webvision1k", {"epoch_share": 1.0}),
        ("web_bird", {"views.strong.ops": ("random_ops_no_colour", "rotate")}),
    ],
)
def test_a_shipped_config_that_has_changed_still_means_the_same_run(name, then):
    stored = records.as_json(load_config(name, then).to_dict()) | {"format_version": 1}
    del stored["partner"], stored["epoch_share"], stored["views"]["fast_resize"]
    stored["calibrated"]["looks"] = 4
    wanted = records.as_json(complete(load_config(name)).to_dict())
    assert not records.differences(stored, wanted)
    earlier = records.earlier_settings(stored, wanted)
    assert records.as_json(then | {"views.fast_resize": False}).items() <= earlier.items()
    assert list(records.differences(stored, wanted | {"seed": 1})) == ["seed"]
