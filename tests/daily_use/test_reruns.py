"""Corrections and copies, from the command to labels.csv."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.formats.tables import read_table, write_csv
from fopro_jax.jobs import train as job
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.recipe.constants import GUESS_WEIGHT
from fopro_jax.review.findings import Findings
from fopro_jax.review.report import render_report


@pytest.fixture
def sets(task):
    return open_sets(task.web, task.root / "real", {"test": task.root / "test"}, None, 0)


def test_copies_are_columns_of_their_own(run, labels):
    rows = labels(run)
    assert {path: row["held_out"] for path, row in rows.items() if row["held_out"]} == {
        "unknown/leak.webp": "copies a test image",
        **{f"{k}/unavailable.png": "copied across classes" for k in ("<b>x", "=1+1", "unknown")},
    }
    leak = rows["unknown/leak.webp"]
    assert (leak["leak"], leak["verdict"]) == ("unknown/0.jpg", "keep")
    assert rows["<b>x/1.jpg"]["duplicate_group"] == rows["<b>x/twin.jpg"]["duplicate_group"] != ""
    assert sum(bool(row["duplicate_group"]) for row in rows.values()) == 6
    assert json.loads((run / "metrics.json").read_text())["copies"] == {
        "groups": 4,
        "held_out": 4,
        "leaked_web_images": 1,
        "leaked_shots": [{"path": "=1+1/3.jpg", "leak": "=1+1/0.jpg"}],
    }


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        ("cat/1.jpg,keep", (), "names no file"),
        ("<b>x/2.jpg,", (), "gives no verdict"),
        ("<b>x/2.jpg,maybe", (), "line 2"),
        ("<b>x/2.jpg,keep", ("--config.seed=1",), "different run: seed was 0, not 1. "),
        (None, (), "leave no image"),
    ],
)
def test_a_mistake_leaves_the_run_alone(task, own_run, sets, tmp_path, capsys, rows, more, message):
    with (tmp_path / "mine.csv").open("w", errors="surrogateescape") as stream:
        table = [rows.split(",")] if rows else [(path, "outlier") for path in sets.web.paths]
        write_csv(stream, ("path", "verdict"), table)
    assert task.train(own_run, "--corrections", tmp_path / "mine.csv", *more) == 2
    assert message in capsys.readouterr().err
    assert (own_run / "model").exists()
    assert not (own_run / "corrections.csv").exists()


def corrected(rows):
    return {path: row["label"] for path, row in rows.items() if row["reason"] == "your correction"}


@pytest.fixture
def scrape(task, tmp_path):
    """Folders that a test may change, and the command that trains on them."""
    for split in ("web", "real"):
        shutil.copytree(task.root / split, tmp_path / split)

    def train(*more, corrections=None):
        if corrections:
            (tmp_path / "mine.csv").write_text(corrections)
            more = (*more, f"--corrections={tmp_path / 'mine.csv'}")
        return task.train(
            tmp_path / "run", *(f"--{s}={tmp_path / s}" for s in ("web", "real")), *more
        )

    return train


def test_corrections_add_up_and_only_a_change_retrains(scrape, labels, tmp_path, monkeypatch):
    run = tmp_path / "run"
    first = "path,verdict\n<b>x/2.jpg,outlier\n<b>x/unavailable.png,keep\nunknown/leak.webp,keep"
    assert scrape(corrections=first) == 0
    held_out = {path for path, row in labels(run).items() if row["held_out"]}
    assert "unknown/leak.webp" in held_out and "<b>x/unavailable.png" not in held_out
    with monkeypatch.context() as patch:
        patch.setattr(job, "carry_out", lambda *_: pytest.fail("It trained again."))
        assert scrape(corrections=first) == scrape() == 0
    assert scrape(corrections="File,Class\n<b>x/3.jpg,unknown\n") == 0
    assert scrape(corrections="path,verdict\n<b>x/unavailable.png,\nunknown/leak.webp,\n") == 0
    assert corrected(labels(run)) == {"<b>x/2.jpg": "", "<b>x/3.jpg": "unknown"}
    kept = (run / "corrections.csv").read_bytes()
    for text in (
        "path,klass\n<b>x/3.jpg,=1+1",
        "path,verdict,answer\n<b>x/3.jpg,,keep",
        "path,label,class\n<b>x/3.jpg,=1+1,unknown",
    ):
        assert scrape(corrections=text) == 2
    assert (run / "corrections.csv").read_bytes() == kept


def test_verdicts_follow_a_picture_and_never_its_name(scrape, task, labels, tmp_path, capsys):
    run, folder = tmp_path / "run", tmp_path / "web/<b>x"
    mine = "path,verdict,label\n<b>x/2.jpg,outlier,\n<b>x/3.jpg,relabel,unknown\n"
    assert scrape(corrections=mine) == 0
    (folder / "3.jpg").rename(folder / "renamed.jpg")
    for number in (2, 3):
        task.photo("<b>x", 100 + number).save(folder / f"{number}.jpg")
    assert fopro.export_cleaned(run, tmp_path / "clean") > 60
    assert (tmp_path / "clean/unknown/renamed.jpg").exists()
    assert not (tmp_path / "clean/<b>x/2.jpg").exists()
    task.photo("unknown", 104).save(folder / "4.jpg")
    with pytest.raises(fopro.FoproError, match=r"lacks the pictures .*'<b>x/4\.jpg'"):
        fopro.export_cleaned(run, tmp_path / "stale")

    for _ in range(2):  # The same command, old file of corrections and all.
        assert scrape(corrections=mine) == 0
        assert corrected(labels(run)) == {"<b>x/renamed.jpg": "unknown"}
    assert "Other pictures now stand at '<b>x/2.jpg'" in capsys.readouterr().err
    assert scrape(corrections="path,verdict\n<b>x/renamed.jpg,") == scrape() == 0
    assert not corrected(labels(run))


def verdicts(rows, but):
    return {path: (row["label"], row["score"]) for path, row in rows.items() if path != but}


@pytest.mark.parametrize(("dropped", "twin"), [("1", "twin"), ("twin", "1")])
def test_dropping_a_copy_leaves_its_twin(scrape, run, labels, tmp_path, dropped, twin):
    path = f"<b>x/{dropped}.jpg"
    assert scrape(corrections=f"path,verdict\n{path},drop") == 0
    after = labels(tmp_path / "run")
    assert corrected(after) == {path: ""}
    for name, (label, score) in verdicts(labels(run), but=path).items():
        assert after[name]["label"] == label
        assert float(after[name]["score"]) == pytest.approx(float(score), abs=0.02)
    (tmp_path / "web" / path).unlink()
    for name in (twin, "renamed"):
        (tmp_path / f"web/<b>x/{twin}.jpg").rename(tmp_path / f"web/<b>x/{name}.jpg")
        assert scrape() == 0 and not corrected(labels(tmp_path / "run"))


def test_a_relabelled_copy_is_not_exported_under_two_classes(own_run, tmp_path):
    (own_run / "corrections.csv").write_text("path,label\n<b>x/twin.jpg,unknown\n")
    fopro.export_cleaned(own_run, tmp_path / "clean")
    assert (tmp_path / "clean/unknown/twin.jpg").exists()
    assert not (tmp_path / "clean/<b>x/1.jpg").exists()


@pytest.mark.parametrize("more", [(), ("--overwrite",)])
def test_corrections_follow_a_renamed_class(scrape, task, labels, tmp_path, more):
    more = (*more, f"--test={shutil.copytree(task.root / 'test', tmp_path / 'test')}")
    rows = "<b>x/2.jpg,keep,\n<b>x/3.jpg,,unknown\n=1+1/4.jpg,,<b>x\n<b>x/twin.jpg,drop,\n"
    assert scrape(*more, corrections=f"path,verdict,label\n{rows}") == 0
    for old, new in (("<b>x", "red"), ("red", "rose")):
        for split in ("web", "real", "test"):
            (tmp_path / split / old).rename(tmp_path / split / new)
        assert scrape(*more) == 0
        assert corrected(labels(tmp_path / "run")) == {
            f"{new}/2.jpg": new,
            f"{new}/3.jpg": "unknown",
            "=1+1/4.jpg": new,
            f"{new}/twin.jpg": "",
        }
    assert scrape(*more, corrections="path,label\nrose/5.jpg,roses") == 2


def frames(number):
    """Of a fixed camera: a scene, and the same with a scratch."""
    rng, scene = np.random.default_rng(number), detailed(0)
    scratched, y = scene.copy(), 50 + 4 * number
    ImageDraw.Draw(scratched).line((60, y, 110, y + 8), "black", 3)
    noisy = (x + rng.normal(0, 2, (160, 192, 3)) for x in map(np.asarray, (scene, scratched)))
    return [Image.fromarray(np.uint8(pixels.clip(0, 255))) for pixels in noisy]


def mirror_images(number):
    return detailed(number), ImageOps.mirror(detailed(number))


def detailed(seed):
    cells = np.random.default_rng(seed).integers(60, 220, (10, 12, 1), np.uint8).repeat(3, axis=2)
    return Image.fromarray(cells).resize((192, 160), Image.BICUBIC)


@pytest.mark.parametrize("draw", [frames, mirror_images])
def test_likeness_across_classes_can_be_the_task(task, labels, tmp_path, draw):
    web, test, run = (tmp_path / name for name in ("web", "test", "run"))
    for number in range(14):
        for name, image in zip("ab", draw(number), strict=True):
            is_test = number >= 10 or (number, name) == (9, "b")
            folder = (test if is_test else web) / name
            folder.mkdir(parents=True, exist_ok=True)
            image.save(folder / f"{number}.png")
    for name, size in (("a", (96, 80)), ("b", (72, 60))):
        task.photo((128, 128, 128), 0).resize(size).save(web / name / "unavailable.png")
    shutil.copy(test / "a/10.png", web / "a/leak.png")
    Image.open(test / "a/11.png").resize((144, 120)).save(web / "a/small leak.png")
    shutil.copy(web / "a/0.png", web / "a/twin.png")

    config = fopro.load_config("default", task.settings)
    assert fopro.train(web, test=test, workdir=run, config=config)["test_images"] == 9
    rows = labels(run)
    held_out = {path for path, row in rows.items() if row["held_out"]}
    assert held_out == {"a/leak.png", "a/small leak.png", "a/unavailable.png", "b/unavailable.png"}
    labelled = sum(bool(row["label"]) for path, row in rows.items() if path[2].isdigit())
    assert fopro.export_cleaned(run, tmp_path / "clean") == labelled > 9
    shutil.copy(web / "b/1.png", test / "b/trained.png")
    result = fopro.load(run).evaluate(test)
    assert (result["images"], result["left_out"]) == (9, 1)


def test_a_growing_scrape_updates_its_run_and_lists_what_changed(
    scrape, task, labels, tmp_path, capsys
):
    assert scrape() == 0
    before = labels(tmp_path / "run")
    task.photo("<b>x", 100).save(tmp_path / "web/<b>x/new.jpg")
    assert scrape(corrections="path,verdict\n=1+1/5.jpg,drop") == 0
    after = labels(tmp_path / "run")
    expected = {
        (path, row["verdict"], after[path]["verdict"])
        for path, row in before.items()
        if (row["verdict"], row["label"]) != (after[path]["verdict"], after[path]["label"])
    }
    assert f"1 new file, and {len(expected)} changed verdict" in capsys.readouterr().out
    table = read_table(tmp_path / "run/changes.csv", ("path", "old_verdict", "verdict"))
    assert {tuple(cells.values()) for _, cells in table} == expected
    assert ("=1+1/5.jpg", "keep", "outlier") in expected
    assert scrape(f"--web={task.web}") == 2  # Another folder is another run.


def test_a_trusted_photo_is_doubted_until_a_correction_settles_it(scrape, task, tmp_path):
    def doubted():
        metrics = json.loads((tmp_path / "run/metrics.json").read_text())
        return [(shot["path"], shot["likeliest"]) for shot in metrics["doubted_shots"]]

    task.photo("unknown", 100).save(tmp_path / "real/<b>x/0.jpg")
    assert scrape() == 0 and doubted() == [("<b>x/0.jpg", "unknown")]
    assert scrape(corrections="path,verdict,source\n<b>x/0.jpg,keep,real") == 0 and not doubted()


def test_trusted_photos_that_disagree_wholesale_are_refused(scrape, tmp_path, capsys):
    real = tmp_path / "real"
    for old, new in (("<b>x", "spare"), ("=1+1", "<b>x"), ("spare", "=1+1")):
        (real / old).rename(real / new)
    assert scrape() == 2
    assert "'<b>x as =1+1', '=1+1 as <b>x'" in capsys.readouterr().err


def test_a_class_may_have_photos_alone_but_a_misspelt_one_is_refused(
    scrape, task, tmp_path, capsys
):
    (tmp_path / "real/yellow").mkdir()
    task.photo((230, 220, 40), 0).save(tmp_path / "real/yellow/0.png")
    assert scrape() == 0
    assert fopro.load(tmp_path / "run").predict(task.photo((230, 220, 40), 1))[0].label == "yellow"
    (tmp_path / "real/unknown").rename(tmp_path / "real/unknwon")
    assert scrape("--overwrite") == 2 and "spell it alike" in capsys.readouterr().err


def test_unlabelled_photos_are_listed_and_their_labels_make_them_trusted(scrape, task, tmp_path):
    (tmp_path / "pool/trip").mkdir(parents=True)
    for seed, colour in enumerate([*["<b>x", "=1+1", "unknown"] * 3, (230, 220, 40)]):
        task.photo(colour, 200 + seed).save(tmp_path / f"pool/trip/{seed}.jpg")
    assert scrape(f"--unlabelled={tmp_path / 'pool'}") == 0
    header, *lines = (tmp_path / "run/to_label.csv").read_text().splitlines()
    assert len(lines) == 10 and lines[-1].startswith("trip/9.jpg")  # The stranger comes last.
    filled = [line.replace("trip/0.jpg,,", "trip/0.jpg,<b>x,") for line in lines]
    assert (
        scrape(f"--unlabelled={tmp_path / 'pool'}", corrections="\n".join([header, *filled])) == 0
    )
    photos = fopro.load(tmp_path / "run").model.statistics.photos
    assert np.sum(photos.weights > 2 * GUESS_WEIGHT) == 13
    assert "trip/0.jpg" not in (tmp_path / "run/to_label.csv").read_text()


def test_clean_judges_one_class_and_a_tiny_folder_claims_nothing(task, labels, tmp_path, capsys):
    settings = [f"--config.{key}={value}" for key, value in task.settings.items()]
    assert (
        main(["clean", str(task.web / "unknown"), f"--workdir={tmp_path / 'one'}", *settings]) == 0
    )
    rows = labels(tmp_path / "one")
    assert (rows["0.jpg"]["verdict"], rows["1.jpg"]["verdict"]) == ("outlier", "keep")
    assert main(["predict", str(tmp_path / "one"), str(task.web)]) == 2
    assert "was only cleaned" in capsys.readouterr().err

    web = shutil.copytree(task.web, tmp_path / "web")
    (web / "tiny").mkdir()
    task.photo((230, 220, 40), 0).save(web / "tiny/0.png")
    config = fopro.load_config("default", task.settings)
    assert fopro.clean(web, workdir=tmp_path / "run", config=config)["not_judged"] == 1
    tiny = labels(tmp_path / "run")["tiny/0.png"]
    assert (
        tiny["verdict"] == "keep" and float(tiny["score"]) < 0.9 and "not judged" in tiny["reason"]
    )
    assert "classes" in fopro.train(web, workdir=tmp_path / "run", config=config)
    assert len(fopro.load(tmp_path / "run").class_names) == 4


def test_the_report_can_be_built_from_the_run_folder(run):
    def data(page):
        found = json.loads(page.split('application/json">')[1].split("</script>")[0])
        return found | {"files": {row: file["path"] for row, file in found["files"].items()}}

    rebuilt = render_report(Findings.load(run), *[lambda rows: [b""] * len(rows)] * 2)
    assert data(rebuilt) == data((run / "report.html").read_text())
