import platform
import subprocess
import sys

import pytest

from fopro_jax.cli import options
from fopro_jax.cli.main import main

# As XLA does: in a thread, and past the 64 MB that a thread's own arena can hold.
_FAULTS_OF_A_SECOND_BLOCK = """
import resource, threading
from fopro_jax.cpu import reuse_freed_memory

def fill_twice():
    bytearray(b"x") * 2**27
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(b"x") * 2**27
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)

reuse_freed_memory()
threading.Thread(target=fill_twice).start()
"""


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="needs glibc 2.35 or later")
def test_a_freed_block_is_used_again_without_page_faults():
    command = [sys.executable, "-c", _FAULTS_OF_A_SECOND_BLOCK]
    assert int(subprocess.check_output(command)) < 32


@pytest.mark.parametrize(
    ("command", "is_changed"),
    [
        ("train --web=missing --workdir=run --config=demo", True),
        ("train --web=missing --workdir=run", False),
        ("fewshot --features=missing.npz", False),
    ],
)
def test_only_training_an_encoder_changes_the_allocator(command, is_changed, monkeypatch, tmp_path):
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(options, "reuse_freed_memory", lambda: calls.append(True))
    assert main(command.split()) == 2
    assert bool(calls) == is_changed
