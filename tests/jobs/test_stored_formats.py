"""What the releases stored keeps opening. Never regenerate a fixture: add the next format's.

Format 1 is commit 1704935, and format 3 is 4a63f0d. Their own code made these runs, of random
ConvNets on the colour patches in `format_1/project`, each with the same three corrections. Those
in `runs.tar.xz` lack their logs, and all checkpoints but an unfinished run's last, and their paths
were made relative. `answers.json` has what the release predicted, for those patches and for flat
colours near its boundaries.

    corrected, default   The default recipe. In format 3 it has two encoders.
    named                The default recipe, with made-up vectors for its names.
    paper                `fopro_paper`. `unfinished` stopped in stage 2, or in format 3 in stage 4.
    tuned                The default recipe's cleaning, and then a trained encoder.
    added, *_added       With a class from a photo. `named_added` also has one from a name alone.
    regrouped            `default_added`, with classes merged and removed, and stricter.
    imported             The network of `paper` and no more, as `import-torch` leaves a model.

These tests use only the commands and the public API, so that they outlast the code behind them.
"""

import json
import os
import shutil
import tarfile
import urllib.request
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
PROJECT = FIXTURES / "format_1" / "project"


def read_json(path):
    return json.loads(Path(path).read_text())


RELEASED = {version: read_json(FIXTURES / f"format_{version}/answers.json") for version in (1, 3)}
MODELS = [(version, run) for version in RELEASED for run in RELEASED[version]["models"]]
# ONNX takes longer to write, so it gets one model of each kind, and `jax.export` the rest.
AS_ONNX = [(1, "added"), (3, "named_added"), (3, "tuned_added")]


@pytest.fixture
def version(request, tmp_path, monkeypatch):
    """Works in a copy of a format's runs. Git loses the images' times, which the runs noted."""
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))
    for image in Path().rglob("*.png"):
        os.utime(image, ns=(10**18, 10**18))
    shutil.copy("corrected/corrections.csv", "fixes.csv")
    if request.param != 1:
        shutil.rmtree("unfinished")
    with tarfile.open(FIXTURES / f"format_{request.param}/runs.tar.xz") as archive:
        archive.extractall(filter="data")
    return request.param


def picture(what):
    return np.array(Image.open(what)) if isinstance(what, str) else np.full((6, 6, 3), what, "u1")


def run_export(file, images):
    """Probabilities [N, C] and unknown [N], by the file alone."""
    if file.endswith(".onnx"):
        return onnxruntime.InferenceSession(file).run(None, {"images": images})
    result = jax.export.deserialize(bytearray(Path(file).read_bytes())).call(images)
    return result["probabilities"], result["unknown"]


@pytest.mark.parametrize(("version", "run"), MODELS, indirect=["version"])
def test_a_model_predicts_the_same_exports_and_takes_a_class(version, run):
    classifier, released = fopro.load(run), RELEASED[version]["models"][run]
    names = released["classes"]
    probes, labels, confidences, probabilities = zip(*released["answers"], strict=True)
    images = np.stack([picture(what) for what in probes])

    answers = classifier.predict(images, top=len(names))
    assert list(classifier.class_names) == names
    assert tuple(one.label for one in answers) == labels
    assert [one.confidence for one in answers] == pytest.approx(confidences, abs=0.01)
    ours = [[dict(one.top)[name] for name in names] for one in answers]
    np.testing.assert_allclose(ours, probabilities, atol=0.01)

    file = "model.onnx" if (version, run) in AS_ONNX else "model.jax"
    classifier.export(file)
    exported, unknown = run_export(file, images)
    np.testing.assert_allclose(exported, probabilities, atol=0.01)
    assert unknown.tolist() == [label is None for label in labels]

    classifier.add_class("black", "others/black0.png", use_name=False).save("larger")
    tests = {what: label for what, label in zip(probes, labels, strict=True) if "test/" in what}
    answers = fopro.load("larger").predict([*tests, "others/black1.png"])
    assert [one.label for one in answers] == [*tests.values(), "black"]


@pytest.mark.parametrize("version", [3], indirect=True)
def test_an_edited_model_knows_its_pictures_again_but_holds_none(version):
    assert main(["add-class", "default", "black", "others/black0.png", "--output=larger"]) == 0
    with np.load("default/seen.npz") as arrays:
        thumbnail = arrays["sketches"]["luma"][0].tobytes()
    assert thumbnail in Path("default/seen.npz").read_bytes()
    with np.load("larger/seen.npz") as arrays:
        assert sum(array.nbytes for array in arrays.values()) < 300 * len(arrays["contents"])
        assert not any(thumbnail[:48] in array.tobytes() for array in arrays.values())

    Path("test/black").mkdir()
    Image.open("others/black0.png").save("test/black/copy.bmp")
    Image.open("real/red/0.png").save("test/red/copy.bmp")
    result = fopro.load("larger").evaluate("test")
    assert (result["images"], result["left_out"]) == (6, 2)


def ask(review, path, body=None):
    """The app's answer to a GET, or with a `body` to a POST."""
    data = None if body is None else json.dumps(body).encode()
    address = review.url.replace("/?", f"{path}{'&' if '?' in path else '?'}")
    request = urllib.request.Request(address, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def corrections_shown(review):
    """Each corrected file's class, or None if it was dropped. All must have been applied."""
    state = ask(review, "/api/state")
    assert (state["pending"], state["withdrawn"], state["vanished"]) == (0, [], [])
    shown = {}
    for row, answer in state["answers"]:
        (file,) = ask(review, f"/api/files?row={row}&edition={state['edition']}")["files"]
        assert file["proposed"] == answer
        shown[file["path"]] = state["classes"][answer] if answer >= 0 else None
    return shown


CORRECTED = {"blue/wrong.png": "red", "green/2.png": "green", "red/1.png": None}


@pytest.mark.parametrize("version", [3], indirect=True)
@pytest.mark.parametrize("run", ["default", "named", "paper", "tuned"])
def test_a_finished_run_opens_in_the_app(version, run):
    with fopro.open_review(run) as review:
        assert corrections_shown(review) == CORRECTED


@pytest.mark.parametrize("version", [3], indirect=True)
@pytest.mark.parametrize("run", ["default", "named"])
def test_a_frozen_run_applies_another_correction(version, run):
    with fopro.open_review(run) as review:
        edition = ask(review, "/api/state")["edition"]
        rows = ask(review, "/api/rows?source=web&path=green/5.png")["rows"]
        decided = ask(review, "/api/decide", {"edition": edition, "rows": rows, "choice": "drop"})
        assert decided["state"]["pending"] == 1
        ask(review, "/api/apply", {})
    with fopro.open_review(run) as review:
        assert corrections_shown(review) == CORRECTED | {"green/5.png": None}
    assert read_json(f"{run}/metrics.json")["corrections"] == 4
    assert fopro.load(run).evaluate("test")["accuracy"] == 1


@pytest.mark.parametrize(
    ("version", "run"), [(1, "corrected"), (3, "default"), (3, "tuned")], indirect=["version"]
)
def test_a_finished_run_exports_its_cleaned_files(version, run):
    count = fopro.export_cleaned(run, "cleaned", form="copies")
    kept = [path.read_bytes() for path in Path("cleaned").rglob("*.png")]
    assert len(kept) == count > 3
    assert Path("web/red/1.png").read_bytes() not in kept
    assert Path("web/blue/wrong.png").read_bytes() in map(
        Path.read_bytes, Path("cleaned/red").iterdir()
    )


def assert_same_losses(history, released, after=0):
    ours, theirs = ([one for one in run if one["step"] > after] for run in (history, released))
    assert theirs
    for window, expected in zip(ours, theirs, strict=True):
        numbers = {key: value for key, value in expected.items() if key != "stage"}
        assert window["stage"] == expected["stage"]
        assert {key: window[key] for key in numbers} == pytest.approx(numbers, rel=0.01, abs=1e-3)


@pytest.mark.parametrize(("version", "stopped"), [(1, 13), (3, 21)], indirect=["version"])
def test_an_unfinished_run_resumes_to_the_released_losses(version, stopped):
    first = read_json("expected.json")
    command = first["commands"]["unfinished"] if version == 1 else RELEASED[version]["command"]
    assert main([*command, "--workdir=unfinished"]) == 0
    metrics = read_json("unfinished/metrics.json")
    assert metrics["resumed_from_step"] == stopped
    released = (first if version == 1 else RELEASED[version])["history"]
    # The stop closed a window early, so the next step's mean is over other steps.
    assert_same_losses(metrics["history"], released, after=stopped + 1)


@pytest.mark.parametrize("version", [3], indirect=True)
def test_the_papers_method_gives_the_released_losses(version):
    assert main([*RELEASED[version]["command"], "--workdir=fresh"]) == 0
    assert_same_losses(read_json("fresh/metrics.json")["history"], RELEASED[version]["history"])


@pytest.mark.parametrize("version", [1], indirect=True)
def test_a_later_format_is_refused_and_left_alone(version, capsys):
    record = Path("unfinished/config.json")
    record.write_text(json.dumps(read_json(record) | {"format_version": 99}))
    command = read_json("expected.json")["commands"]["unfinished"]
    assert main([*command, "--workdir=unfinished", "--overwrite"]) == 2
    assert "Upgrade" in capsys.readouterr().err
    assert Path("unfinished/checkpoints/13").is_dir()


def test_a_format_1_feature_file_opens():
    features = FIXTURES / "format_1" / "features.npz"
    result = fopro.evaluate_fewshot(features, method="protonet", ways=3, queries=4, episodes=5)
    assert result.accuracy == 1
