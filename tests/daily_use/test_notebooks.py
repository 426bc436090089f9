"""Each notebook runs top to bottom. Only the cell tagged `parameters` is overridden."""

import importlib.util
import subprocess
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def small(name, task, run):
    frozen = {"encoder.trained_share": 0.0, "epochs": (1, 1, 1, 1), "min_epoch_steps": 2}
    return {
        "your_own_folders": {
            "DATA": str(task.root),
            "RUN": str(run),
            "CONFIG": "default",
            "SETTINGS": task.settings,
        },
        "fopro_stage_by_stage": {"DATA": str(task.root), "SETTINGS": frozen},
        "afr_600_episodes": {"EPISODES": 4, "ENCODER": frozen, "SETTINGS": {"head.steps": 10}},
        "restore_and_evaluate": {"RUN": str(run), "TEST": str(task.root / "test")},
    }[name]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_runs_and_draws(file, task, own_run, tmp_path, download, monkeypatch):
    for name in ("model.safetensors", "tokenizer.json"):
        download("google/siglip2-base-patch16-224", name)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(file, as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    for name, value in small(file.stem, task, own_run).items():
        assert f"{name} = " in cell.source
        cell.source += f"\n{name} = {value!r}"
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


def test_the_first_cell_installs_a_wheel_or_a_git_url(tmp_path, monkeypatch):
    (source,) = {nbformat.read(file, as_version=4).cells[0].source for file in NOTEBOOKS}
    installed = []
    monkeypatch.setattr(subprocess, "run", lambda words, check: installed.append(words[-1]))
    monkeypatch.chdir(tmp_path)
    exec(source, {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="Set GIT_URL"):
        exec(source, {})
    (tmp_path / "fopro_jax-1-py3-none-any.whl").touch()
    exec(source, {})
    exec(source.replace('GIT_URL = ""', 'GIT_URL = "file:///repository"'), {})
    assert installed == ["fopro_jax-1-py3-none-any.whl", "git+file:///repository"]
