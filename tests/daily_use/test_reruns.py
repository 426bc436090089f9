"""Corrections and copies, from the command to labels.csv."""

import json

import numpy as np
import pytest

from fopro_jax.formats.tables import write_csv
from fopro_jax.jobs import train as job
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.jobs.screening import gather_corrections, hold_out_copies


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


def test_the_roster_obeys_corrections_but_never_trains_on_a_leak(sets, tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text(
        "path,verdict,label\n<b>x/2.jpg,outlier,\n<b>x/3.jpg,relabel,unknown\n"
        "<b>x/unavailable.png,keep,\nunknown/leak.webp,keep,\n"
    )
    roster, _ = hold_out_copies(sets, gather_corrections(tmp_path, file, sets).roster)
    paths = np.array(sets.web.paths)
    assert set(paths[~roster.included[: len(paths)]]) == {
        *("<b>x/2.jpg", "=1+1/unavailable.png", "unknown/unavailable.png", "unknown/leak.webp")
    }
    moved = sets.web.paths.index("<b>x/3.jpg")
    assert (roster.labels[moved], roster.verified[moved]) == (2, True)


def test_corrections_add_up_and_only_a_change_retrains(task, own_run, tmp_path, monkeypatch):
    trained = []

    def pretend(config, sets, corrected, run, is_writer):
        trained.append(sorted(sets.web.paths[row] for row in corrected.labels))
        (run / "model").mkdir()
        (run / "metrics.json").write_text('{"verdicts": {}, "doubted_shots": []}')

    def correct(row):
        (tmp_path / "mine.csv").write_text(f"path,verdict\n{row}\n")
        return task.train(own_run, "--corrections", tmp_path / "mine.csv")

    monkeypatch.setattr(job, "_train", pretend)
    assert correct("<b>x/2.jpg,outlier") == correct("<b>x/2.jpg,outlier") == 0
    assert task.train(own_run) == 0
    assert trained == [["<b>x/2.jpg"]]
    assert correct("<b>x/3.jpg,keep") == task.train(own_run, "--overwrite") == 0
    assert trained[1:] == [["<b>x/2.jpg", "<b>x/3.jpg"]] * 2
    assert correct("<b>x/2.jpg,") == 0
    assert trained[3:] == [["<b>x/3.jpg"]]


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        ("cat/1.jpg,keep", (), "names no file"),
        ("<b>x/2.jpg,", (), "gives no verdict"),
        ("<b>x/2.jpg,maybe", (), "line 2"),
        ("<b>x/2.jpg,keep", ("--config.seed=1",), "holds a different run"),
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
