"""The package on other machines, and with other releases of JAX."""

import builtins
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fopro_jax.cpu import WIDE_VECTORS, supported, usable_cores

STORED = Path(__file__).parent / "fixtures" / "format_1"
# To XLA, an option that has gone is one that it never had.
_WITH_NO_OPTION_LEFT = """
import sys
from fopro_jax import cpu

for options in [value for name, value in vars(cpu).items() if name.isupper()]:
    if isinstance(options, dict):
        options |= {"xla_cpu_scheduler_type": "GONE", "xla_gone": 1}

from fopro_jax.cli.main import main

small = "--config=light --config.encoder.name=convnet --config.encoder.weights=random"
words = ["train", *sys.argv[2:], "--config.image_size=16", "--workdir=run", *small.split()]
assert main(words) == 0

from fopro_jax import evaluate_fewshot

evaluate_fewshot(sys.argv[1], method="protonet", ways=3, queries=4, episodes=5)
"""


def test_a_jax_that_lacks_our_options_still_runs(tmp_path):
    sources = [f"--{name}={STORED / 'project' / name}" for name in ("web", "real")]
    command = [sys.executable, "-c", _WITH_NO_OPTION_LEFT, STORED / "features.npz", *sources]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "run/model").is_dir()


def test_one_lost_option_does_not_cost_the_others():
    assert supported(WIDE_VECTORS | {"xla_gone": 1}) == WIDE_VECTORS


def test_importing_the_package_does_not_start_jax():
    program = "import fopro_jax as f, jax; f.train; jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's control groups")
@pytest.mark.parametrize(("quota", "cores"), [("300000 100000", 3), ("max 100000", 32)])
def test_a_container_uses_only_its_quota_of_cores(monkeypatch, quota, cores):
    limit, exists, read = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    usable_cores(1)  # Imports what it needs.
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "sched_getaffinity", lambda process: range(32))
        patch.setattr(os.path, "exists", lambda path: path == limit or exists(path))
        patch.setattr(builtins, "open", lambda x: io.StringIO(quota) if x == limit else read(x))
        assert usable_cores(64) == cores
