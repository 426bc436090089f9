"""Week after week: mistakes, comparisons, field photos, and classes that change."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy.stats import binomtest

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.review.findings import Findings
from fopro_jax.review.predictions import Scored, compare_answers
from tests.jobs.conftest import COLOURS
from tests.jobs.test_abilities import YELLOW, paint


def rows_of(file):
    with file.open(newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture
def project(colours, tmp_path):
    """Its own images and run. project(rows) trains again with those corrections."""
    for part in ("web", "real", "test"):
        shutil.copytree(colours.root / part, tmp_path / part)

    def train(rows="", *more):
        (file := tmp_path / "mine.csv").write_text(f"path,verdict,label\n{rows}")
        options = [f"--corrections={file}"] * bool(rows)
        return main(colours.command(tmp_path / "run", *options, *more, data=tmp_path))

    def field(name, *paints):
        (tmp_path / name).mkdir()
        for number, colour in enumerate(paints):
            paint(colour, [len(name), number]).save(tmp_path / name / f"{number}.png")
        return f"--unlabelled={tmp_path / name}"

    train.field, train.run = field, tmp_path / "run"
    train.classes = lambda: fopro.load(train.run).class_names
    train.metrics = lambda: colours.metrics(train.run)
    return train


def test_mistakes_are_listed_and_a_rerun_says_what_it_broke(project, tmp_path, capsys):
    (tmp_path / "test/red/0.jpg").rename(tmp_path / "test/green/red.jpg")
    assert project() == 0
    first, *rest = rows_of(project.run / "test_predictions.csv")
    assert list(first.values())[:3] == ["green/red.jpg", "green", "red"] and len(rest) == 23
    assert list(first)[3:] == ["confidence", "unknown"]
    found = Findings.load(project.run)
    (pulls,) = (one.pulls for one in found.tests if not one.is_right)
    assert [found.files[row].label for row in pulls] == ["red"] * 4
    assert '"path": "green/red.jpg"' in (project.run / "report.html").read_text()

    shutil.copytree(project.run, tmp_path / "before")
    swap = {"green": "blue", "blue": "green"}
    files = (f"{a}/{k}.jpg" for a in swap for k in range(24))
    rows = [f"{path},relabel,{swap[path.split('/')[0]]},web" for path in files]
    rows += [f"{a}/{k}.jpg,relabel,{b},real" for a, b in swap.items() for k in range(4)]
    (file := tmp_path / "swap.csv").write_text("\n".join(["path,verdict,label,source", *rows]))
    assert project("", f"--corrections={file}") == 0
    assert "0 fixed and 16 broken: worse, by more than noise" in capsys.readouterr().out
    assert [round(24 * one["test_accuracy"]) for one in project.metrics()["states"]] == [23, 7]
    for more in ([], [f"--test={tmp_path / 'test'}"]):
        assert main(["compare", str(tmp_path / "before"), str(project.run), "--json", *more]) == 0
        assert json.loads(capsys.readouterr().out) == project.metrics()["comparison"]


@pytest.mark.parametrize("seed", range(4))
def test_a_comparison_is_mcnemars_exact_test(seed):
    truth, old, new = np.random.default_rng(seed).choice(["a", "b"], (3, 30), p=[0.7, 0.3])
    before, after = (
        [Scored(f"{k}.jpg", truth[k], x[k], 1, False, str(k)) for k in range(30)]
        for x in (old, new)
    )
    change = compare_answers(before[::-1], after)
    fixed, broken = np.sum((new == truth) & (old != new)), np.sum((old == truth) & (old != new))
    assert (len(change["fixed"]), len(change["broken"])) == (fixed, broken)
    assert change["p_value"] == pytest.approx(binomtest(fixed, fixed + broken).pvalue)
    assert change["accuracy_before"] == np.mean(old == truth)
    assert compare_answers(after, after)["p_value"] == 1


def test_a_later_class_is_left_out_of_a_comparison(colours, project, tmp_path):
    fopro.load(colours.unbroken()).add_class("yellow", paint(YELLOW)).save(tmp_path / "larger")
    (tmp_path / "test/yellow").mkdir()
    paint(YELLOW, 1).save(tmp_path / "test/yellow/0.png")
    assert fopro.compare(colours.unbroken(), tmp_path / "larger", tmp_path / "test")["images"] == 24


def test_class_edits_last_through_reruns_and_renamed_folders(project, tmp_path):
    assert project("Green,merge,blue\nred,rename,scarlet\nred/2.jpg,relabel,green\n") == 0
    assert project.classes() == ("blue", "scarlet") and project.metrics()["test_accuracy"] == 1
    assert fopro.load(project.run).evaluate(tmp_path / "test")["images"] == 24
    for part in ("web", "real", "test"):
        (tmp_path / part / "green").rename(tmp_path / part / "lime")
        (tmp_path / part / "blue").rename(tmp_path / part / "navy")
    assert project() == 0
    assert project.classes() == ("blue", "scarlet")
    labels = {row["path"]: row["label"] for row in rows_of(project.run / "labels.csv")}
    assert labels["red/2.jpg"] == labels["lime/2.jpg"] == labels["navy/2.jpg"] == "blue"
    assert project("scarlet,rename,red\n") == 0
    assert project.classes() == ("blue", "red")


def test_a_removed_class_comes_back_with_its_corrections(project, tmp_path):
    assert project("green/1.jpg,drop,\nred/1.jpg,relabel,green\n") == 0
    assert project("green,remove,\n") == 0
    assert project.classes() == ("blue", "red") and project.metrics()["test_images"] == 16
    (file := tmp_path / "back.csv").write_text("path,verdict,source\ngreen,,class\n")
    assert project("", f"--corrections={file}") == 0
    labels = {row["path"]: row["label"] for row in rows_of(project.run / "labels.csv")}
    assert (labels["green/1.jpg"], labels["red/1.jpg"]) == ("", "green")


def test_moving_all_of_a_class_merges_it(project, tmp_path):
    shutil.rmtree(tmp_path / "real/green")
    assert project("".join(f"green/{k}.jpg,relabel,blue\n" for k in range(24))) == 0
    assert project() == 0 and project.classes() == ("blue", "red")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("red/1.jpg,relabel,greeen\n", "there is no class 'greeen'. Write 'green'"),
        ("red/1.jpg,relabel,7\n", "there is no class '7'"),
        ("pink,remove,\n", "no class 'pink' to remove"),
        ("red,merge,pink\n", "no class 'pink' to merge"),
        ("red,rename,\n", "a label only to rename"),
        ("red,remove,\nblue,remove,\n", "too few classes"),
        ("red/1.jpg,remove,\n", "Write keep, relabel or outlier"),
        ("red,rename,blue\nblue,rename,red\n", "circle"),
    ],
)
def test_a_slip_changes_no_class(project, capsys, rows, message):
    assert project(rows) == 2
    assert message in capsys.readouterr().err
    assert not (project.run / "corrections.csv").exists()


def test_field_photos_add_up_show_a_new_kind_and_become_trusted(project, tmp_path):
    assert project("", project.field("may", *COLOURS.values())) == 0
    assert project("0.png,,red\n") == 0
    assert project("", project.field("june", *[YELLOW] * 6)) == 0
    assert [project.metrics()[key] for key in ("unlabelled", "shots", "new_kinds")] == [9, 13, [6]]
    found = Findings.load(project.run)
    paths = sorted(found.files[row].path for row in found.new_kinds[0])
    assert paths == [f"june/{k}.png" for k in range(6)]

    assert project("".join(f"{path},,yellow\n" for path in paths[:3])) == 0
    assert fopro.load(project.run).predict(paint(YELLOW, 99))[0].label == "yellow"
    assert main(["export", str(project.run), "--photos", f"--list={tmp_path / 'all.csv'}"]) == 0
    listed = {row["path"]: row["label"] for row in rows_of(tmp_path / "all.csv")}
    wanted = {"may/0.png": "red", "june/2.png": "yellow", "real/blue/0.jpg": "blue"}
    assert {path: listed[str(tmp_path / path)] for path in wanted} == wanted
    assert str(tmp_path / "june/3.png") not in listed


def test_predictions_are_sorted_into_links(colours, tmp_path, capsys):
    photos = shutil.copytree(colours.root / "test", tmp_path / "photos")
    paint((255, 255, 255)).save(photos / "blank.png")
    command = ["predict", str(colours.unbroken()), str(photos), "--sort-into"]
    capsys.readouterr()
    assert main([*command, str(tmp_path / "sorted")]) == 0
    printed = {row["path"]: row["label"] for row in csv.DictReader(capsys.readouterr().out.split())}
    links = {str(x.readlink()): x.parent.name for x in tmp_path.glob("sorted/*/*")}
    assert links == printed and set(links.values()) == {*COLOURS, "unknown"}
    assert main([*command, str(photos / "sorted")]) == main([*command, str(tmp_path)]) == 2
