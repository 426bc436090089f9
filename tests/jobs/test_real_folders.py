"""One set of folders as people really have them, through train, evaluate, predict and extract."""

import contextlib
import csv
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fopro_jax.cli.main import main
from fopro_jax.formats.feature_files import load_features

TINY = [
    "--config=light",
    "--config.encoder.name=convnet",
    "--config.encoder.weights=random",
    "--config.image_size=16",
]
BAD = {"cut.jpg": "cut off", "empty.jpg": "empty file", "page.jpg": "looks like a web page"}
LITTER = (".DS_Store", "._1.jpg", "Thumbs.db", "1.jpg.json", "1.jpg:Zone.Identifier", "IMG_1.AAE")
LITTER += (".ipynb_checkpoints/1.jpg", "__MACOSX/1.jpg", "@eaDir/1.jpg")


def picture():
    """Grey shapes on white, which every mode can hold, and which any turn would change."""
    image = Image.new("L", (64, 48), 255)
    ImageDraw.Draw(image).rectangle((8, 0, 31, 23), 40)
    ImageDraw.Draw(image).rectangle((32, 32, 55, 47), 150)
    return image


def write_forms(folder):
    """The same picture in each form."""
    image, exif = picture(), Image.Exif()
    exif[0x0112], pixels = 6, np.asarray(image)
    sideways = image.convert("RGB").transpose(Image.Transpose.ROTATE_90)
    (folder / "bing/page 2").mkdir(parents=True)
    image.convert("RGB").save(folder / "plain.png")
    image.save(folder / "bing/page 2/grey.png")
    image.convert("RGB").save(folder / "no extension", "WEBP", lossless=True)
    image.convert("CMYK").save(folder / "cmyk.jpg", quality=100)
    image.convert("P").save(folder / "=palette, 'é'.gif")
    Image.fromarray(pixels * np.uint16(257)).save(folder / "16 bits.png")
    clear = np.dstack([pixels * (pixels < 255)] * 3 + [np.uint8(255) * (pixels < 255)])
    Image.fromarray(clear).save(folder / "transparent.png")
    sideways.save(folder / "turned.jpg", exif=exif, quality=100)
    shutil.copy(Path(__file__).parents[1] / "fixtures/heic/shapes.heic", folder / "IMG_1.HEIC")
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def fopro(*words):
    with io.TextIOWrapper(io.BytesIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        with contextlib.redirect_stdout(out):
            status = main(list(map(str, words)))
        out.seek(0)
        return SimpleNamespace(status=status, out=out.read(), err=err.getvalue())


@pytest.fixture(scope="module")
def messy(colours, tmp_path_factory):
    root = tmp_path_factory.mktemp("messy")
    for split in ("web", "real", "test"):
        shutil.copytree(colours.root / split, root / split)
    web, test = root / "web", root / "test"
    forms = write_forms(web / "café art")
    for name in BAD:
        shutil.move(web / "red" / name, web / "café art")
    for name in (*LITTER, "../.ipynb_checkpoints/1.jpg", "../.DS_Store"):
        (web / "café art" / name).parent.mkdir(exist_ok=True)
        (web / "café art" / name).write_bytes(b"\0\0\0\1")
    for name in ("red", "green", "blue"):
        for number in range(3):
            Image.radial_gradient("L").save(web / name / f"photo unavailable {number}.png")
    (web / "no images").mkdir()
    # As macOS spells it, and with a class missing.
    shutil.copytree(web / "café art", test / "Cafe\u0301_Art")
    shutil.rmtree(test / "blue")
    before = {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}
    trained = fopro(*colours.command(root / "run", "--config.find_copies=True", data=root))
    assert trained.status == 0, trained.err
    yield SimpleNamespace(root=root, forms=forms, trained=trained)
    assert all(path.read_bytes() == data for path, data in before.items())


def test_train(messy, colours):
    with (messy.root / "run/labels.csv").open(encoding="utf-8") as stream:
        rows = {row["path"]: row for row in csv.DictReader(stream)}
    art = {path[9:]: row for path, row in rows.items() if row["given_label"] == "café art"}
    assert sorted(art) == sorted([*messy.forms, *BAD])
    for name, reason in BAD.items():
        assert art[name]["verdict"] == "unreadable" and reason in art[name]["reason"]
    assert {art[name]["likeliest"] for name in messy.forms} == {"café art"}
    assert len({art[name]["duplicate_group"] or name for name in messy.forms}) == 1
    placeholders = [row for path, row in rows.items() if "unavailable" in path]
    assert len(placeholders) == 9 and len({row["duplicate_group"] for row in placeholders}) == 1
    assert {row["held_out"] for row in placeholders} == {"copied across classes"}
    assert {"red/1.jpg", "green/1.jpg"} <= rows.keys()
    metrics = colours.metrics(messy.root / "run")
    assert metrics["classes"] == 4 and "test_top5_accuracy" not in metrics
    assert "'no images'" in messy.trained.err
    # Its unreadable files do not count as something else to train on.
    assert "Every web file of 'café art' copies a test photo" in messy.trained.err


def test_evaluate(messy):
    done = fopro("evaluate", messy.root / "run", "--test", messy.root / "test", "--json")
    result = json.loads(done.out)
    assert result["class_accuracy"] == {"green": 1, "red": 1}
    assert (result["images"], result["left_out"]) == (16, len(messy.forms))
    assert [path.rpartition("/")[2] for path in result["unreadable"]] == list(BAD)
    assert "no images of 'blue'" in done.err


def test_predict(messy):
    done = fopro("predict", messy.root / "run", messy.root / "web/café art")
    rows = list(csv.DictReader(done.out.splitlines()))
    assert [row["path"].partition("café art/")[2] for row in rows] == messy.forms
    assert {row["label"] for row in rows} == {"café art"}
    assert all(f"{name}: " in done.err and reason in done.err for name, reason in BAD.items())


def test_extract_and_too_few_images_for_an_episode(messy, tmp_path, monkeypatch):
    monkeypatch.setattr("fopro_jax.jobs.extract.embed_names", lambda names: None)
    done = fopro("extract", messy.root / "web", "--output", tmp_path / "f.npz", *TINY)
    assert all(f"{name}: " in done.err and reason in done.err for name, reason in BAD.items())
    found = load_features(tmp_path / "f.npz")
    assert found.class_names == ("blue", "café art", "green", "red")
    forms = found.features[found.labels == 1]
    assert len(forms) == len(messy.forms)
    errors = np.linalg.norm(forms - forms[0], axis=1) / np.linalg.norm(forms[0])
    # JPEGs decode at half scale here, which softens their edges.
    assert (errors < [0.04 if name.endswith(".jpg") else 0.005 for name in messy.forms]).all()
    said = fopro("fewshot", "--features", tmp_path / "f.npz", "--ways=2", "--method=protonet").err
    assert "'café art'" in said and "has 9 images, but an episode needs 16" in said


def test_a_class_with_no_usable_image_is_named(messy, colours, tmp_path):
    web = shutil.copytree(colours.root / "web", tmp_path / "web")
    (web / "ghost").mkdir()
    (web / "ghost/1.jpg").write_text("<html>")
    for words in (
        colours.command(tmp_path / "run", f"--web={web}"),
        ["extract", web, "--output", tmp_path / "f.npz", *TINY],
    ):
        done = fopro(*words)
        assert done.status == 2 and "image of 'ghost'" in done.err


def test_a_class_that_loses_all_its_web_images_is_named(colours, tmp_path):
    (tmp_path / "fixes.csv").write_text(
        "path,label\n" + "".join(f"green/{number}.jpg,red\n" for number in range(24))
    )
    done = fopro(*colours.command(tmp_path / "run", "--corrections", tmp_path / "fixes.csv"))
    assert done.status == 0 and "No web file of 'green' was kept" in done.err
