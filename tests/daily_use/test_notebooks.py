"""Each notebook runs top to bottom. Only the cell tagged `parameters` is overridden."""

import importlib.util
import re
import subprocess
from pathlib import Path

import nbformat
import numpy as np
import PIL
import pytest
from nbclient import NotebookClient

import fopro_jax

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def small(name, task, run, data):
    """`data` has no test folder."""
    frozen = {"encoder.trained_share": 0.0, "epochs": (1, 1, 1, 1), "min_epoch_steps": 2}
    return {
        "your_own_folders": {
            "DATA": str(data),
            "SETTINGS": task.settings,
            "NEW_PHOTOS": [str(task.web / "unknown/unavailable.png")],
        },
        "fopro_stage_by_stage": {"DATA": str(data), "EPOCHS": (1, 1, 1, 1), "SETTINGS": frozen},
        "afr_600_episodes": {"EPISODES": 4, "ENCODER": frozen, "SETTINGS": {"head.steps": 10}},
        "restore_and_evaluate": {"RUN": str(run), "TEST": str(task.root / "test")},
    }[name]


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_runs_and_draws(file, task, run, tmp_path, download, need, monkeypatch):
    if file.stem == "afr_600_episodes":
        for name in ("model.safetensors", "tokenizer.json"):
            download("google/siglip2-base-patch16-224", name)
    if file.stem == "your_own_folders":
        need("onnxruntime")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # On busy cores, t-SNE's threads crawl.
    for name in ("web", "real"):
        (tmp_path / name).symlink_to(task.root / name)
    notebook = nbformat.read(file, as_version=4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    for name, value in small(file.stem, task, run, tmp_path).items():
        assert f"{name} = " in cell.source
        cell.source += f"\n{name} = {value!r}"
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_uses_only_the_public_api(file):
    cells = nbformat.read(file, as_version=4).cells[1:]
    code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    assert re.findall(r".*fopro_jax.*", code) == ["import fopro_jax as fopro"]
    assert set(re.findall(r"\bfopro\.(\w+)", code)) <= set(fopro_jax.__all__)


def test_the_first_cell_installs_a_wheel_or_a_git_url(tmp_path, monkeypatch):
    (source,) = {nbformat.read(file, as_version=4).cells[0].source for file in NOTEBOOKS}
    installed, wheel = [], tmp_path.resolve() / "fopro_jax-1-py3-none-any.whl"
    monkeypatch.setattr(subprocess, "run", lambda words, check: installed.append(words[5:]))
    monkeypatch.chdir(tmp_path)
    exec(source, {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="Set GIT_URL"):
        exec(source, {})
    wheel.touch()
    exec(source, {})
    exec(source.replace('GIT_URL = ""', 'GIT_URL = "file:///repository"'), {})
    loaded = [f"numpy=={np.__version__}", f"pillow=={PIL.__version__}"]
    places = wheel.as_uri(), "git+file:///repository"
    assert installed == [[*loaded, f"fopro_jax[onnx] @ {place}"] for place in places]

    # On Colab's GPUs, the plugin must stay at the version of JAX.
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: name == "jax_cuda12_plugin" or None
    )
    exec(source, {})
    assert installed[-1][-1] == f"fopro_jax[onnx,cuda12] @ {wheel.as_uri()}"
