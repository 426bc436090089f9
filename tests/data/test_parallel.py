"""Worker processes, as a user's script or notebook meets them."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fopro_jax.data import parallel
from fopro_jax.data.parallel import load_in_order, workers_for
from fopro_jax.data.shared_paths import SharedPaths
from fopro_jax.errors import FoproError

# It has no main guard. It takes two results, then waits for a line, then takes two more.
SCRIPT = """
import contextlib, os, signal, sys
import numpy as np
from fopro_jax.data.parallel import load_in_order

print("started", flush=True)
signal.signal(signal.SIGINT, lambda *_: None)

def load(jobs):
    import fopro_jax.review.thumbnails, fopro_jax.training.inputs
    return os.getpid(), "jax" in sys.modules, np.full(1000, jobs[0])

def gather(pieces):
    return *pieces[0][:2], pieces[0][2].tolist()

with contextlib.closing(load_in_order(load, range(10**6), gather, workers=2)) as results:
    first = [next(results), next(results)]
    print(len({os.getpid(), first[0][0], first[1][0]}), first[0][1], first[1][1], flush=True)
    sys.stdin.readline()
    print(sum(next(results)[2][0] for _ in range(50)), __spec__)
"""


def start(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, tmp_path / "script.py"]
    process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
    assert [process.stdout.readline() for _ in range(2)] == ["started\n", "3 False False\n"]
    return process


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_a_script_with_no_main_guard_runs_once_and_can_go_on_after_ctrl_c(tmp_path):
    process = start(tmp_path)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate("\n", timeout=120) == (f"{sum(range(2, 52))} None\n", "")


def test_workers_end_with_a_parent_that_is_killed(tmp_path):
    process = start(tmp_path)
    process.kill()
    # The workers hold the other end of these pipes for as long as they live.
    assert process.communicate(timeout=120)[0] == ""


@pytest.mark.parametrize("failing", [0, 7])
def test_an_error_in_a_worker_reaches_the_caller_and_stops_all(failing):
    before = multiprocessing.active_children()
    with pytest.raises(ZeroDivisionError):
        list(load_in_order(lambda job: 1 / (job.item() - failing), range(99), sum, workers=2))
    assert multiprocessing.active_children() == before


@pytest.mark.parametrize("seed", range(8))
def test_pieces_and_groups_keep_their_order(seed):
    count, piece, group = np.random.default_rng(seed).integers([0, 1, 1], [seed**2 + 1, 6, 4])
    found = load_in_order(np.negative, range(count), np.concatenate, piece=piece, group=group)
    size = piece * group
    assert [part.tolist() for part in found] == [
        [-job for job in range(at, min(at + size, count))] for at in range(0, count, size)
    ]


def test_small_jobs_and_small_machines_get_no_workers(monkeypatch, tmp_path):
    monkeypatch.setattr(parallel, "usable_cores", lambda most: 8)
    monkeypatch.setattr(parallel, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(parallel, "_SHARED_BYTES_PER_WORKER", 1)
    assert (workers_for(0.1), workers_for(60)) == (0, 8)
    monkeypatch.setattr(parallel, "_SHARED_BYTES_PER_WORKER", 2**60)
    assert workers_for(60) == 0


def test_the_user_can_choose_the_workers(monkeypatch):
    for chosen in (0, 3):
        monkeypatch.setenv("FOPRO_WORKERS", str(chosen))
        assert workers_for(0) == workers_for(60) == chosen
    monkeypatch.setenv("FOPRO_WORKERS", "-1")
    with pytest.raises(FoproError, match="FOPRO_WORKERS takes a whole number"):
        workers_for(0)


# The consumer lets the workers run as far ahead as they can.
MANY_CORES_FEW_FILES = """
import resource, time
import numpy as np
from fopro_jax.data import parallel

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
parallel.usable_cores, parallel._SHARED_BYTES_PER_WORKER = lambda most: 24, 2**20
workers = parallel.workers_for(60)
load, total = lambda jobs: [jobs] * 4, 0
for number in parallel.load_in_order(load, range(300), np.sum, workers=workers):
    total += number
    time.sleep(0.005)
print(workers, total)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_NOFILE")
def test_many_cores_stay_within_a_macs_limit_on_open_files():
    printed = subprocess.check_output([sys.executable, "-c", MANY_CORES_FEW_FILES], timeout=120)
    workers, total = map(int, printed.split())
    assert workers > 1 and total == 4 * sum(range(300))


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_passes_that_end_or_are_closed_leave_no_file_open():
    def open_after(taken):
        paths = SharedPaths(["a"] * 50)
        results = load_in_order(lambda job: paths[job.item()], range(50), list, workers=2)
        with contextlib.closing(results):
            assert len(list(itertools.islice(results, taken))) == min(taken, 50)
        return len(list(Path("/proc/self/fd").iterdir()))

    gc.disable()  # As good as what a command does.
    try:
        first, *later = map(open_after, (99, 3, 99))
    finally:
        gc.enable()
    assert max(later) <= first + 4  # The last pass's paths are closed in the background.
