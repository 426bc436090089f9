"""What needs no accelerator to show. tests/accelerator has the rest."""

import os
import subprocess
import sys

import jax
import pytest

from fopro_jax import accelerators

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
# Prints what JAX would start with, at the moment that the app opens its run.
_OPENING = f"""
import os, sys, jax, fopro_jax
from fopro_jax.app import serving
from fopro_jax.cli.main import main

def report(*_):
    jax.config.update("jax_num_cpu_devices", 3)  # This raises if JAX has started.
    print(jax.config.jax_platforms, os.environ.get("{_PREALLOCATE}"))
    sys.exit()

serving.Session = report
"""


@pytest.mark.parametrize(
    ("call", "chosen", "expected"),
    [
        ("main(['review', 'run'])", {}, "cpu false"),
        ("main(['review', 'run'])", {"JAX_PLATFORMS": "cuda", _PREALLOCATE: "1"}, "cuda 1"),
        ("fopro_jax.open_review('run')", {}, "None false"),
    ],
)
def test_the_app_leaves_the_accelerator_free_unless_told_otherwise(call, chosen, expected):
    plain = {key: x for key, x in os.environ.items() if key not in ("JAX_PLATFORMS", _PREALLOCATE)}
    command = [sys.executable, "-c", _OPENING + call]
    assert subprocess.check_output(command, env=plain | chosen, text=True).strip() == expected


@pytest.fixture
def advice(tmp_path, monkeypatch):
    """advice() is what a machine is told whose devices and packages are in `tmp_path`."""
    said = []
    monkeypatch.setattr(accelerators, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(accelerators.logger, "warning", lambda text, *x: said.append(text % x))
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    platforms, _ = jax.config.jax_platforms, jax.devices()
    jax.config.update("jax_platforms", None)
    yield lambda: accelerators.warn_of_unused_gpu() or "".join(said)
    jax.config.update("jax_platforms", platforms)


@pytest.mark.parametrize(
    ("plugin", "cause", "extra"),
    [
        (None, "not installed", "cuda13"),
        ("0.7.2", "is 0.7.2, and does not match", "cuda12"),
        (jax.lib.__version__, "Check the driver", "cuda12"),
    ],
)
def test_an_unused_gpu_is_told_why_and_the_fix(advice, tmp_path, plugin, cause, extra):
    (tmp_path / "nvidia0").touch()
    if plugin:
        (folder := tmp_path / f"jax_cuda12_plugin-{plugin}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: jax-cuda12-plugin\nVersion: {plugin}\n")
    told = advice()
    assert cause in told and f"jax[{extra}]=={jax.__version__}" in told


def test_nothing_is_said_with_no_gpu_or_to_a_user_who_chose_the_cpu(advice, tmp_path, monkeypatch):
    assert not advice()
    (tmp_path / "nvidia0").touch()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not advice()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    jax.config.update("jax_platforms", "cpu")
    assert not advice()
