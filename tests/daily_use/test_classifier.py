import csv
import dataclasses
import io
import json
import subprocess
import sys

import numpy as np
import pytest

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.model.migrations import from_class_vectors

YELLOW, CYAN = (230, 220, 40), (40, 220, 230)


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
    forms = (
        file,
        str(file),
        tmp_path,
        image,
        array,
        array[None],
        array.transpose(2, 0, 1),
        array / 255,
        [image],
    )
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
        "cyan", [task.photo(CYAN, seed) for seed in range(3)], use_name=False
    )
    assert larger.class_names == (*classifier.class_names, "yellow", "cyan")
    photos = [task.photo(colour, seed) for colour in (YELLOW, CYAN) for seed in (7, 8)]
    assert [one.label for one in larger.predict(photos)] == ["yellow"] * 2 + ["cyan"] * 2
    test = task.root / "test"
    assert larger.evaluate(test)["accuracy"] == classifier.evaluate(test)["accuracy"] == 1


def test_a_model_without_images_takes_a_class_but_knows_no_unknown(classifier, task):
    kernel = np.random.default_rng(0).normal(size=(128, 3)).astype(np.float32)
    model = classifier.model.with_statistics(from_class_vectors(kernel.T, 128))
    yellow = task.photo(YELLOW, 7)
    (before,) = fopro.Classifier(model).predict(yellow)
    (after,) = fopro.Classifier(model).add_class("a", yellow, use_name=False).predict(yellow, top=4)
    assert not before.is_unknown
    assert not after.is_unknown
    assert {name for name, _ in after.top} == {*classifier.class_names, "a"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model, web: model.add_class("UNKNOWN"), "already has"),
        (lambda model, web: model.add_class(" ", web / "unknown/1.jpg"), "a name"),
        (lambda model, web: model.add_class("a", web / "unknown/page.jpg"), "readable"),
        (lambda model, web: model.add_class("yellow"), "needs a photo"),
        (lambda model, web: model.remove_class("cat"), "no class 'cat'"),
        (lambda model, web: model.with_strictness(5), "between 0 and 1"),
    ],
)
def test_an_edit_that_cannot_work_says_why(classifier, task, edit, message):
    with pytest.raises(fopro.FoproError, match=message):
        edit(classifier, task.web)


def test_a_known_class_gains_photos(classifier, task):
    purple = [task.photo((150, 40, 190), seed) for seed in range(12)]
    taught = classifier.add_class("=1+1", purple[:8])
    assert taught.class_names == classifier.class_names
    chances = [
        np.mean([dict(one.top)["=1+1"] for one in model.predict(purple[8:], top=3)])
        for model in (classifier, taught)
    ]
    assert chances[1] > max(chances[0], 0.5)


def test_classes_are_removed_and_merged(classifier, run, task, tmp_path):
    red, green, blue = photos = [task.photo(name, 3) for name in classifier.class_names]
    assert main(["edit", str(run), "--remove", "=1+1", f"--output={tmp_path / 'less'}"]) == 0
    less = fopro.load(tmp_path / "less")
    assert [one.label for one in less.predict(photos)] == ["<b>x", None, "unknown"]
    again = less.add_class("=1+1", green).predict(task.root / "test/=1+1")
    assert np.mean([one.label == "=1+1" for one in again]) >= 0.75

    words = ["--merge", "<b>x", "unknown", "--into", "either", f"--output={tmp_path / 'merged'}"]
    assert main(["edit", str(run), *words]) == 0
    merged = fopro.load(tmp_path / "merged")
    assert [one.label for one in merged.predict(photos)] == ["either", "=1+1", "either"]
    purple = task.photo((125, 60, 125), 0)
    apart, together = (dict(one.predict(purple, top=3)[0].top) for one in (classifier, merged))
    assert together["either"] == pytest.approx(apart["<b>x"] + apart["unknown"], abs=1e-4)
    assert merged.add_class("either", [red, blue]).class_names == ("either", "=1+1")


def test_a_stricter_model_calls_more_photos_unknown(classifier, task):
    photos = [task.photo((200, 50 + 8 * step, 50), step) for step in range(20)]
    counts = [
        sum(one.is_unknown for one in classifier.with_strictness(share).predict(photos))
        for share in (1e-6, 0.05, 0.9)
    ]
    assert counts[0] < counts[1] < counts[2]


def test_an_accuracy_leaves_out_what_trained(classifier, run, task, tmp_path):
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["test_images"], metrics["test_left_out"]) == (23, 1)
    with pytest.raises(fopro.FoproError, match="learnt from all 12 images"):
        classifier.evaluate(task.root / "real")

    (tmp_path / "yellow").mkdir()
    for seed in (1, 2):
        task.photo(YELLOW, seed).save(tmp_path / f"yellow/{seed}.png")
    task.photo(YELLOW, 1).resize((120, 100)).save(tmp_path / "yellow/larger.jpg", quality=95)
    classifier.add_class("yellow", tmp_path / "yellow/1.png").save(tmp_path / ".larger")
    result = fopro.load(tmp_path / ".larger").evaluate(tmp_path)
    assert (result["images"], result["left_out"]) == (1, 2)


def test_predicting_needs_no_cache_and_fills_none(run, task, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()  # No folder can be made inside it, even by root.
    for cache in ("file", "empty"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        assert predict(capsys, run, task.root / "real/=1+1/1.jpg")[0]["label"] == "'=1+1"
    assert not list(tmp_path.rglob("*.sqlite"))
