"""A limit on the size of files stands in for a full disk."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")

FIXTURES = Path(__file__).parent / "fixtures"
PROJECT = FIXTURES / "format_1" / "project"
_CAPPED = """
import resource, sys
from fopro_jax.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
sys.exit(main())
"""
COMMANDS = {
    "train": [
        *("train", f"--web={PROJECT / 'web'}", "--workdir=run", "--config=light"),
        *("--config.encoder.name=convnet", "--config.encoder.weights=random"),
        "--config.image_size=16",
    ],
    "add-class": [
        *("add-class", FIXTURES / "format_3/trained", "new", PROJECT / "real/red"),
        *("--photos-only", "--output=run"),
    ],
}


@pytest.mark.parametrize("command", COMMANDS)
def test_it_ends_a_command_with_one_message(command, tmp_path):
    caches = {"XDG_CACHE_HOME": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    words = [sys.executable, "-B", "-c", _CAPPED, *COMMANDS[command]]
    done = subprocess.run(
        words, cwd=tmp_path, env=os.environ | caches, capture_output=True, text=True
    )
    lines = done.stderr.splitlines()
    assert done.returncode == 2 and "the disk is full" in lines[-1], done.stderr
    assert "Traceback" not in done.stderr and "Warning" not in done.stderr
    assert len(set(lines)) == len(lines)
