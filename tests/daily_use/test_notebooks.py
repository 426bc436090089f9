"""Each notebook runs top to bottom. Only the cell tagged `parameters` is overridden."""

import importlib.util
import json
import pickle
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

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
    learning = frozen | {"min_epoch_steps": 20, "optimizer.learning_rate": 0.1}
    return {
        "your_own_folders": {
            "DATA": str(data),
            "SETTINGS": task.settings,
            "NEW_PHOTOS": [str(task.web / "unknown/unavailable.png")],
        },
        "fopro_stage_by_stage": {
            "DATA": str(data),
            "EPOCHS": (1, 1, 1, 1),
            "SETTINGS": learning,
            "PRETRAINED": task.settings,
            "FINETUNE": {"min_epoch_steps": 1},
        },
        "afr_600_episodes": {"EPISODES": 4, "ENCODER": frozen, "SETTINGS": {"head.steps": 10}},
        "restore_and_evaluate": {"RUN": str(run), "TEST": str(task.root / "test")},
    }[name]


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def check_own_folders(done, task, run, labels):
    metrics, verdicts = read_metrics(done.folder / "run"), labels(done.folder / "run")
    assert metrics["estimated_accuracy"] > 0.8
    assert f"Estimated accuracy: {metrics['estimated_accuracy']:.1%}" in done.printed
    assert (verdicts[task.odd_name]["label"], verdicts["unknown/0.jpg"]["label"]) == (
        "<b>x",
        "=1+1",
    )
    assert {task.odd_name, "unknown/0.jpg"} <= {row["path"] for row in done.rows[:8]}
    assert [one.label for one in done.answers] == [one.path.parent.name for one in done.answers]
    restored = fopro_jax.load(done.folder / "run")
    assert restored.evaluate(task.root / "test")["accuracy"] == 1

    larger = restored.add_class("telephone", task.web / "unknown/unavailable.png")
    (answer,) = larger.predict(done.answers[0].path, top=4)
    assert (done.folder / "model.onnx").is_file()
    assert done.names == ["<b>x", "=1+1", "unknown", "telephone"]
    exported = dict(zip(done.names, done.probabilities, strict=True))
    assert exported == pytest.approx(dict(answer.top), abs=0.02)
    assert not done.is_unknown


def check_stages(done, task, run, labels):
    runs = [done.folder / f"stage_{stage}" for stage in (1, 2, 4)]
    histories = [read_metrics(one)["history"] for one in runs]
    assert [len({record["stage"] for record in history}) for history in histories] == [1, 2, 4]
    for one in runs:
        assert fopro_jax.load(one).evaluate(task.root / "test")["accuracy"] > 0.9
    for one in (*runs, done.folder / "finetune"):
        assert str(read_metrics(one)["verdicts"]) in done.printed
    assert {task.odd_name, "unknown/0.jpg"} <= {row["path"] for row in done.rows[:8]}
    verdicts = labels(runs[-1])
    assert all(verdicts[f"=1+1/{number}.jpg"]["label"] == "=1+1" for number in range(24))


def check_episodes(done, task, run, labels):
    assert "(816, 128)" in done.printed  # 34 characters, 24 times each.
    assert list(done.results) == ["baseline", "afr", "posterior"]
    for method, result in done.results.items():
        assert len(result.per_episode) == 4
        assert np.mean(result.per_episode) > 0.3  # Chance is 0.2.
        assert f"{method:10} {np.mean(result.per_episode):.1%} ±" in done.printed
    again = fopro_jax.evaluate_fewshot(done.folder / "features.npz", method="posterior", episodes=4)
    np.testing.assert_array_equal(again.per_episode, done.results["posterior"].per_episode)


def check_restored(done, task, run, labels):
    metrics = read_metrics(run)
    assert done.result["accuracy"] == metrics["test_accuracy"] == 1
    assert f"Accuracy: 100.0% on {metrics['test_images']} photos" in done.printed
    assert done.kept.keys() == {"<b>x", "=1+1", "unknown"}
    assert sum(map(sum, done.kept.values())) == metrics["verdicts"]["keep"]
    assert len(done.answers) == 24
    assert [one.label for one in done.answers] == [one.path.parent.name for one in done.answers]


# For each notebook: its check, the variables that the check reads, and the number of pictures.
CHECKS = {
    "your_own_folders": (check_own_folders, "rows answers names probabilities is_unknown", 3),
    "fopro_stage_by_stage": (check_stages, "rows", 5),
    "afr_600_episodes": (check_episodes, "results", 2),
    "restore_and_evaluate": (check_restored, "result kept answers", 3),
}


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
def test_runs_and_draws(file, task, run, labels, tmp_path, download, need, monkeypatch):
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
    check, variables, pictures = CHECKS[file.stem]
    values = f"{{name: globals()[name] for name in {variables.split()}}}"
    keep = f"import pickle\nPath('variables').write_bytes(pickle.dumps({values}))"
    notebook.cells.append(nbformat.v4.new_code_cell(keep))
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == pictures
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    kept = pickle.loads((tmp_path / "variables").read_bytes())
    check(SimpleNamespace(folder=tmp_path, printed=printed, **kept), task, run, labels)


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
