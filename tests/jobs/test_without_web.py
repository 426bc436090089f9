"""Trusted photos or names are enough for a run."""

import csv
import dataclasses
import zlib

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import fopro_jax as fopro
from fopro_jax.app.session import Session
from fopro_jax.cli.main import main
from fopro_jax.encoders import registry
from fopro_jax.features import texts
from fopro_jax.jobs.inputs import open_sets
from tests.jobs.conftest import COLOURS, RECIPES
from tests.jobs.test_abilities import YELLOW, applied, paint


@pytest.fixture
def train(colours, tmp_path, monkeypatch):
    """train("real", "names") has those sources. The text tower gives a picture of each colour."""
    frozen, palette = fopro.load(colours.unbroken()).model, COLOURS | {"yellow": YELLOW}

    def text_vectors(phrases, *_, **__):
        pictures = [
            paint(palette[x.strip(".").split()[-1]], zlib.crc32(x.encode())) for x in phrases
        ]
        return np.stack([one.features for one in frozen.run(pictures, "")])

    reader = dataclasses.replace(registry.ENCODERS["convnet"], text_logits=(100.0, 0.0))
    monkeypatch.setitem(registry.ENCODERS, "convnet", reader)
    monkeypatch.setattr("fopro_jax.jobs.plan.Plan.text", texts.TextEncoder("convnet", "pretrained"))
    monkeypatch.setattr(texts, "text_vectors", text_vectors)
    (tmp_path / "names").write_text("red\ngreen\nblue\n")
    places = {"names": tmp_path / "names", "unlabelled": colours.root / "real"}

    def run(*sources, recipe="default"):
        flags = [f"--{name}={places.get(name, colours.root / name)}" for name in sources]
        flags += [f"--config.{key}={value}" for key, value in RECIPES[recipe].items()]
        return main(["train", f"--workdir={tmp_path / 'run'}", *flags])

    return run


@pytest.mark.parametrize("sources", ["real test", "names", "real names", "names unlabelled test"])
def test_a_run_is_whole_and_later_takes_web_files(train, colours, tmp_path, capsys, sources):
    run, sources = tmp_path / "run", sources.split()
    capsys.readouterr()
    assert train(*sources) == 0
    assert "Web files" not in capsys.readouterr().out and colours.metrics(run)["web_images"] == 0
    classifier = fopro.load(run)
    answers = classifier.predict([paint(colour) for colour in COLOURS.values()], unknown=False)
    assert [one.label for one in answers] == list(COLOURS)
    assert classifier.evaluate(colours.root / "test")["accuracy"] > 0.9
    with (run / "labels.csv").open() as stream:
        assert [row[0] for row in csv.reader(stream)] == ["path"]
    assert "0 web files" in (run / "report.html").read_text()
    assert main(["export", str(run), "--list", str(tmp_path / "list.csv")]) == 2
    assert "no web file" in capsys.readouterr().err

    assert train(*sources) == 0 and "already finished" in capsys.readouterr().err
    assert train("web", *sources) == 0
    assert colours.metrics(run)["changes"]["new_files"] == colours.metrics(run)["web_images"] == 75
    assert train(*sources) == 2 and "the web images differ" in capsys.readouterr().err


@pytest.mark.parametrize("source", ["real", "names"])
def test_a_run_exports(train, tmp_path, source):
    import onnxruntime

    assert train(source) == 0
    assert main(["export", str(tmp_path / "run"), "--model", str(tmp_path / "m.onnx")]) == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.get_outputs()[0].shape[-1] == 3


def test_a_run_follows_its_list_of_names(train, tmp_path):
    for text in ("a,red\nb,green", "x,red\ny,green", "x,red\ny,green\nyellow"):
        (tmp_path / "names").write_text(text)
        assert train("names") == 0
        classes = tuple(line.split(",")[0] for line in text.split())
        assert fopro.load(tmp_path / "run").class_names == classes


def test_a_run_from_python_takes_corrections(colours, tmp_path):
    config = fopro.load_config("default", RECIPES["default"])
    assert fopro.train(real=colours.root / "real", workdir=tmp_path, config=config)["shots"] == 12
    state = applied(session := Session(tmp_path, {}), "green/3.jpg", "drop")
    session.close()
    assert not state["saveProblem"] and colours.metrics(tmp_path)["corrections"] == 1


@pytest.mark.parametrize(("source", "files"), [("real", 12), ("names", 0)])
def test_a_run_shows_in_the_app_and_the_report(train, tmp_path, chromium, source, files):
    assert train(source) == 0
    faults = []
    with fopro.open_review(tmp_path / "run") as app, sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(app.url)
        expect(page.locator("#sheet .lines li")).to_have_count(3, timeout=60_000)
        page.keyboard.press("w")
        expect(page.locator("#title")).to_have_text("Trusted photos", timeout=60_000)
        expect(page.locator("#grid > li")).to_have_count(files, timeout=60_000)
        side = page.locator("#side").inner_text()
        assert "green" in side and "web files" not in side and "kept" not in side
        assert not page.locator("#alerts").inner_text()
        page.goto((tmp_path / "run/report.html").as_uri())
        assert page.locator("#classes button").count() == 3
        assert page.locator("#map").is_visible() == bool(files)
    assert not faults


@pytest.mark.parametrize(
    ("sources", "recipe", "message"),
    [
        (["test"], "default", "Give --web, --real or --names"),
        (["real"], "paper", "needs web files"),
        (["real", "names"], "adapted", "needs web files"),
    ],
)
def test_what_cannot_train_is_refused(train, tmp_path, capsys, sources, recipe, message):
    assert train(*sources, recipe=recipe) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("real", "Red\nyellow", ("blue", "green", "red", "yellow")),
        ("real", "red,a rose\nsun,a star", ("blue", "green", "red", "sun")),
        ("web", "red\nred wine", ("blue", "green", "red", "red wine")),
        ("web", "red,a rose\nsun,a star", ("blue", "green", "red")),
        ("web", "red a rose\nsun a star", ("blue", "green", "red")),
        ("web", "red\ngreeen", "spell it alike"),
        ("real", "cat\ndog", "spell it alike"),
        ("", "cat", "only the class 'cat'"),
        ("", "\n", "no class"),
    ],
)
def test_which_classes_a_file_of_names_adds(colours, tmp_path, source, text, expected):
    (names := tmp_path / "names").write_text(text)
    given = [colours.root / name if name == source else None for name in ("web", "real")]
    if isinstance(expected, tuple):
        assert open_sets(*given, {}, None, 0, names=names).class_names == expected
    else:
        with pytest.raises(fopro.FoproError, match=expected):
            open_sets(*given, {}, None, 0, names=names)
