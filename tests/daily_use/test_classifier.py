import csv
import dataclasses
import io
import subprocess
import sys

import numpy as np
import pytest

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.model import classifier as module

YELLOW = (230, 220, 40)


def predict(capsys, *words):
    assert main(["predict", *map(str, words)]) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_the_api_is_whole_and_importing_it_is_not_importing_jax():
    assert all(callable(getattr(fopro, name)) for name in fopro.__all__)
    code = "import sys, fopro_jax.cli.main as m; m.build_parser(); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_form_of_an_image_gets_the_same_answer(classifier, task, tmp_path):
    image, file = task.photo("=1+1", seed=1), tmp_path / "photo.png"
    image.save(file)
    array = np.asarray(image)
    forms = (file, str(file), tmp_path, image, array, array[None], array / 255, [image])
    answers = [answer for form in forms for answer in classifier.predict(form, top=2)]
    assert [answer.label for answer in answers] == ["=1+1"] * len(forms)
    np.testing.assert_allclose([one.top[1][1] for one in answers], answers[0].top[1][1], rtol=1e-3)
    assert (answers[2].path, answers[3].path) == (file, None)
    assert classifier.predict([]) == []


def test_unknown_is_for_strangers_and_not_for_unreadable_files(classifier, task):
    known = classifier.predict(task.root / "test")
    assert np.mean([answer.label == answer.path.parent.name for answer in known]) >= 0.8
    stranger, page = classifier.predict([task.photo(YELLOW, 1), task.web / "unknown/page.jpg"])
    assert (stranger.is_unknown, stranger.label, page.is_unknown) == (True, None, False)
    assert "web page" in page.problem
    assert classifier.predict(task.photo(YELLOW, 1), unknown=False)[0].label == stranger.top[0][0]


def test_a_class_called_unknown_is_not_the_answer(classifier, run, task, tmp_path, capsys):
    files = [tmp_path / "stranger.png", task.root / "real/unknown/0.jpg"]
    task.photo(YELLOW, 1).save(files[0])
    stranger, blue = predict(capsys, run, *files, "--top", 9)
    assert (stranger["label"], blue["label"], blue["class_1"]) == ("", "unknown", "unknown")
    assert sum(float(blue[f"probability_{k}"]) for k in (1, 2, 3)) == pytest.approx(1, abs=1e-3)
    assert "'=1+1" in blue.values()

    renamed = dataclasses.replace(classifier.model, class_names=("red", "green", "blue"))
    fopro.Classifier(renamed).save(tmp_path / "renamed")
    rows = predict(capsys, tmp_path / "renamed", *files)
    assert [list(row) for row in rows] == [["path", "label", "confidence"]] * 2
    assert [row["label"] for row in rows] == ["unknown", "blue"]
    assert predict(capsys, tmp_path / "renamed", files[0], "--no-unknown")[0]["label"] != "unknown"


def test_add_class_learns_from_one_photo_and_keeps_the_old(classifier, run, task, tmp_path):
    task.photo(YELLOW, 1).save(tmp_path / "one.png")
    words = ["add-class", run, "yellow", tmp_path / "one.png", "--photos-only"]
    assert main([*map(str, words), "--output", str(tmp_path / "larger")]) == 0
    assert main([*map(str, words), "--output", str(run)]) == 2
    larger = fopro.load(tmp_path / "larger").add_class(
        "black", [task.photo((10, 10, 10), seed) for seed in range(3)], use_name=False
    )
    assert larger.class_names == (*classifier.class_names, "yellow", "black")
    photos = [task.photo(colour, seed) for colour in (YELLOW, (10, 10, 10)) for seed in (7, 8)]
    assert [one.label for one in larger.predict(photos)] == ["yellow"] * 2 + ["black"] * 2
    test = task.root / "test"
    assert larger.evaluate(test)["accuracy"] == classifier.evaluate(test)["accuracy"] == 1


def test_a_model_without_images_takes_a_class_but_knows_no_unknown(classifier, task):
    kernel = np.random.default_rng(0).normal(size=(128, 3)).astype(np.float32)
    model = dataclasses.replace(classifier.model, atlas=None, readout={"kernel": kernel})
    yellow = task.photo(YELLOW, 7)
    (before,) = fopro.Classifier(model).predict(yellow)
    (after,) = fopro.Classifier(model).add_class("a", yellow, use_name=False).predict(yellow, top=4)
    assert not before.is_unknown
    assert not after.is_unknown
    assert {name for name, _ in after.top} == {*classifier.class_names, "a"}


def test_add_class_goes_on_without_the_sentence_encoder(classifier, task, monkeypatch):
    def offline(names):
        raise fopro.FoproError("No network.")

    monkeypatch.setattr(module, "embed_names", offline)
    assert classifier.add_class("yellow", task.photo(YELLOW, 1)).class_names[-1] == "yellow"


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [("UNKNOWN", "1.jpg", "already has"), (" ", "1.jpg", "a name"), ("a", "page.jpg", "readable")],
)
def test_add_class_refuses(classifier, task, name, file, message):
    with pytest.raises(fopro.FoproError, match=message):
        classifier.add_class(name, task.web / "unknown" / file, use_name=False)
