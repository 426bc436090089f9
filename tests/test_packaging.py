"""What pyproject.toml promises. .ci/installed builds the wheel and uses it."""

import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import fopro_jax
from fopro_jax.cli.main import main

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_every_dependency_has_a_floor():
    assert [line for line in PROJECT["project"]["dependencies"] if ">=" not in line] == []


def test_the_wheel_lists_every_package():
    folders = [file.parent.relative_to(ROOT) for file in ROOT.glob("fopro_jax/**/__init__.py")]
    found = {".".join(folder.parts) for folder in folders} | {"fopro_jax.configs"}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == found


def test_a_checkout_finds_its_configs_without_an_editable_install():
    # With -S, Python runs no .pth file, and so no editable install's finder.
    program = (
        f"import sys; sys.path.append({sysconfig.get_path('purelib')!r}); import fopro_jax; "
        "print(fopro_jax.load_config('web_bird').encoder.name)"
    )
    printed = subprocess.check_output([sys.executable, "-S", "-c", program], cwd=ROOT, text=True)
    assert printed.strip() == "bcnn"


def test_the_command_gives_its_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"fopro {fopro_jax.__version__}\n"
