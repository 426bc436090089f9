"""Whenever a rerun ends, the folder holds the old run or the new one, and every correction."""

import itertools
import os
import shutil

import pytest

import fopro_jax as fopro
from fopro_jax.cli.main import main
from fopro_jax.formats import replacing_runs
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import NEXT, locate
from fopro_jax.jobs import pipeline
from fopro_jax.jobs.run_folder import OURS


class Killed(BaseException):
    pass


def contents(run):
    files = (path for path in run.rglob("[!.]*") if path.is_file() and NEXT not in path.parts)
    return {path.relative_to(run): path.read_bytes() for path in files}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_mistake_leaves_the_old_run_whole(colours, tmp_path, recipe):
    run = shutil.copytree(colours.unbroken(recipe), tmp_path / "run")
    before = contents(run)
    assert (
        main(
            colours.command(run, "--overwrite", "--config.encoder.weights=typo.pth", recipe=recipe)
        )
        == 2
    )
    assert contents(run) == before
    assert main(colours.command(run, recipe=recipe)) == 0 and contents(run) == before


def test_a_run_warm_starts_from_the_one_that_it_replaces(colours, tmp_path):
    run = shutil.copytree(colours.unbroken("paper"), tmp_path / "run")
    assert main(colours.command(run, "--overwrite", f"--config.warm_start={run}")) == 0
    assert colours.metrics(run)["method"] == "recipe"
    assert not (run / "checkpoints").exists() and not (run / NEXT).exists()


@pytest.mark.parametrize("step", ["write_results", "save_model"])
def test_corrections_outlive_a_failure_and_are_obeyed_next_time(
    colours, tmp_path, monkeypatch, step
):
    run = shutil.copytree(colours.unbroken(), tmp_path / "run")
    (tmp_path / "mine.csv").write_text("path,verdict\nred/5.jpg,drop\n")

    def fail(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, step, fail)
        assert main(colours.command(run, f"--corrections={tmp_path / 'mine.csv'}")) == 2
    colours.assert_same(run)
    assert main(colours.command(run)) == 0 and colours.metrics(run)["corrections"] == 1


def test_a_kill_at_each_step_of_the_swap(colours, tmp_path, monkeypatch):
    """The old run is the paper's, and has checkpoints and logs that the new one lacks."""
    photo, methods = colours.root / "test/red/0.jpg", []
    for survived in itertools.count():
        run = shutil.copytree(colours.unbroken("paper"), tmp_path / str(survived))
        shutil.copytree(colours.unbroken(), run / NEXT)
        steps = itertools.count()

        def mortal(call, steps=steps, survived=survived):
            def step(*arguments, **options):
                if next(steps) == survived:
                    raise Killed
                return call(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            patch.setattr(replacing_runs, "remove", mortal(replacing_runs.remove))
            try:
                replacing_runs.publish(run, OURS)
                break
            except Killed:
                pass
        method = read_json(locate(run, "metrics.json"))["method"]
        whole = colours.unbroken("default" if method == "recipe" else "paper")
        for name in OURS:
            found = locate(run, name)
            assert found.exists() == (whole / name).exists()
            assert not found.is_file() or found.read_bytes() == (whole / name).read_bytes()
        assert contents(locate(run, "model")) == contents(whole / "model")
        if survived % 5 == 0:
            assert fopro.load(run).predict(photo, unknown=False)[0].label == "red"
            assert main(colours.command(run, recipe=whole.name)) == 0
            assert contents(run) == contents(whole)
        methods.append(method)
    assert methods[0] == "fopro_paper" and methods.count("recipe") > 10
