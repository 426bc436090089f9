"""Photos that are not paths, and a model that is not a run."""

import io
import json
from pathlib import Path

import pytest

import fopro_jax as fopro
from fopro_jax.cli.main import main

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"


def test_bytes_and_streams_give_the_answers_of_their_files():
    classifier, file = fopro.load(STORED / "run"), min((STORED / "photos").rglob("*.*"))
    (expected,), content = classifier.predict(file), file.read_bytes()
    with file.open("rb") as stream:
        given = content, bytearray(content), stream, [io.BytesIO(content)]
        answers = [one for images in given for one in classifier.predict(images)]
    assert [(one.label, one.confidence) for one in answers] == 4 * [
        (expected.label, expected.confidence)
    ]
    assert classifier.predict([b"<html>", content])[0].problem
    assert classifier.add_class("new", [content, b""], use_name=False).class_names[-1] == "new"
    with file.open() as text, pytest.raises(fopro.FoproError, match="mode 'rb'"):
        classifier.predict(text)


def test_evaluate_scores_an_exported_file(tmp_path, need, capsys):
    need("onnxruntime")
    classifier, file = fopro.load(STORED / "run"), tmp_path / "model.onnx"
    classifier.export(file)
    answers = classifier.predict(STORED / "photos", unknown=False)
    names = classifier.class_names
    for number, one in enumerate(answers):  # The first photo is misfiled.
        folder = tmp_path / "test" / names[names.index(one.label) - (number == 0)]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}{one.path.suffix}").write_bytes(one.path.read_bytes())
    (folder / "empty.jpg").touch()
    command = ["evaluate", str(file), f"--test={tmp_path / 'test'}", "--json"]
    assert main(command) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["accuracy"] == pytest.approx(1 - 1 / len(answers)) and result["unreadable"]
    file.write_bytes(file.read_bytes()[:999])
    assert main(command) == 2 and "is damaged" in capsys.readouterr().err
