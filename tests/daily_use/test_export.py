import dataclasses
import itertools
import json
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.data import views
from fopro_jax.data.sources import open_images
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.model import traceable
from fopro_jax.vectors import fold_channels

WITHOUT_THE_PACKAGE = """
import sys
sys.modules["fopro_jax"] = sys.modules["flax"] = None
import json, jax, numpy as np
out = jax.export.deserialize(bytearray(open("model.jax", "rb").read())).call(np.load("images.npy"))
names = json.loads(np.asarray(out["class_names"]).tobytes())
print(json.dumps([names, out["probabilities"].tolist(), out["unknown"].tolist()]))
"""


def test_the_exported_model_predicts_the_same_without_the_package(classifier, task, tmp_path):
    larger = classifier.add_class("gelb é", task.photo((230, 220, 40), 1), use_name=False)
    larger = larger.merge_classes(["gelb é"], "gelb è")
    colours = (*classifier.class_names, (230, 220, 40), (250, 20, 250))
    images = np.stack([task.photo(colour, 5) for colour in colours])
    np.save(tmp_path / "images.npy", images)
    larger.export(tmp_path / "model.jax")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_THE_PACKAGE], cwd=tmp_path)
    names, probabilities, unknown = json.loads(printed)

    answers = larger.predict(images, top=4)
    assert tuple(names) == larger.class_names
    assert unknown == [answer.is_unknown for answer in answers] == [False] * 4 + [True]
    expected = [[dict(answer.top)[name] for name in names] for answer in answers]
    np.testing.assert_allclose(probabilities, expected, atol=0.01)
    with pytest.raises(fopro.FoproError, match="already exists"):
        larger.export(tmp_path / "model.jax")


@pytest.mark.parametrize(("name", "size"), [("dinov2_small", 28), ("resnet18", 32), ("bcnn", 16)])
def test_other_encoders_take_a_batch_of_any_size(name, size):
    encoder, (batch,) = create_encoder(name), jax.export.symbolic_shape("batch")
    images = jax.ShapeDtypeStruct((batch, size, size, 3), np.float32)
    features, _ = jax.eval_shape(encoder.init_with_output, jax.random.key(0), images)
    folded = jax.eval_shape(lambda x: fold_channels(x, 2048), features)
    assert folded.shape == (batch, min(features.shape[1], 2048))


@pytest.mark.parametrize("view", views.FIXED_VIEWS)
@pytest.mark.parametrize(("resampling", "crops_wide"), [("bicubic", True), ("bilinear", False)])
def test_the_exported_views_are_pillows(view, resampling, crops_wide):
    pixels = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
    theirs = views.FixedView(view, 32, 0.875, resampling, crops_wide).of(Image.fromarray(pixels))
    make = jax.jit(lambda x: traceable.fixed_view(x, view, 32, 0.875, resampling, crops_wide))
    ours = jax.export.export(make)(traceable.any_images()).call(pixels[None])[0]
    gaps = np.abs(np.asarray(ours, int) - theirs)
    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


@pytest.mark.parametrize("form", ["list", "links", "copies"])
def test_the_cleaned_set_holds_each_good_image_once(run, task, labels, tmp_path, form):
    output = tmp_path / "out" / ("clean.csv" if form == "list" else "clean")
    assert main(["export", str(run), f"--{form}", str(output)]) == 0
    expected = {
        (row["label"], (task.web / path).read_bytes())
        for path, row in labels(run).items()
        if row["label"] and not row["held_out"]
    }
    cleaned = open_images(output)
    found = [(cleaned.class_names[k], cleaned.read(row)) for row, k in enumerate(cleaned.labels)]
    assert sorted(found) == sorted(expected)
    if form != "list":  # unknown/0.jpg moves in beside another 0.jpg.
        assert (output / "=1+1/0-2.jpg").is_symlink() == (form == "links")
    assert main(["export", str(run), f"--{form}", str(output)]) == 2


@pytest.mark.parametrize(("form", "call"), [("copies", "shutil.copyfile"), ("links", "os.symlink")])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_cleaned_folder_is_whole_or_absent(run, tmp_path, monkeypatch, form, call, is_killed):
    target, whole = tmp_path / "clean", tmp_path / "whole"
    fopro.export_cleaned(run, whole, form=form)
    target.mkdir()
    done, write = itertools.count(), pkgutil.resolve_name(call)

    def write_a_few(*arguments):
        if next(done) < 5:
            return write(*arguments)
        if is_killed:  # Nothing is then cleared up.
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(call, write_a_few)
        assert main(["export", str(run), f"--{form}", str(target)]) == 2
    assert not target.exists()
    fopro.export_cleaned(run, target, form=form)
    assert sorted(tmp_path.iterdir()) == [target, whole]
    ours, theirs = ({x.relative_to(root) for x in root.rglob("*")} for root in (target, whole))
    assert ours == theirs


def test_the_current_folder_is_not_replaced(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fopro.FoproError, match="a new folder inside it"):
        fopro.export_cleaned(run, ".")


def test_export_writes_nothing_among_the_users_images(run, task):
    with pytest.raises(fopro.FoproError, match="is inside"):
        fopro.export_cleaned(run, task.web / "clean")


def test_images_that_are_not_files_are_exported_as_copies(run, task, tmp_path):
    web = open_images(task.web)

    class Records:
        read = web.store.read

        def file(self, path):
            return None

    records = dataclasses.replace(web, store=Records())
    with pytest.raises(fopro.FoproError, match="Export copies"):
        fopro.export_cleaned(run, tmp_path / "clean", web=records)
    count = fopro.export_cleaned(run, tmp_path / "clean", web=records, form="copies")
    assert count == len(list(tmp_path.glob("clean/*/*.jpeg")))


def test_moved_images_are_found_with_web(own_run, task, tmp_path, capsys):
    config = own_run / "config.json"
    config.write_text(config.read_text().replace(str(task.web), str(tmp_path / "gone")))
    words = ["export", str(own_run), "--links", str(tmp_path / "clean")]
    assert main(words) == 2
    assert "--web" in capsys.readouterr().err
    moved = shutil.copytree(task.web, tmp_path / "moved")
    assert main([*words, "--web", str(moved)]) == 0
    assert Path(tmp_path, "clean/unknown/1.jpg").readlink() == moved / "unknown/1.jpg"
