"""Times one input pipeline on some of the cores, as a process of its own. It prints JSON.

python -m benchmarks.timing.loader_rate {loader_jax,loader_torch} WORK FOLDER CORES TURNS
"""

import contextlib
import importlib
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from fopro_jax.cpu import reuse_freed_memory

BATCH, _IMAGES_PER_TURN = 128, 256


def cpu_seconds():
    """Of this process and its workers."""
    ticks = 0
    for process in multiprocessing.current_process(), *multiprocessing.active_children():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def main(module, work, folder, cores, turns):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    reuse_freed_memory()
    loader, start = importlib.import_module(f"benchmarks.timing.{module}"), time.perf_counter()
    with contextlib.closing(loader.batches(work, folder, cores)) as batches:
        next(batches)
        first = time.perf_counter() - start
        # A DataLoader's workers finish their batches together, so rounds are timed whole. The
        # first ones use up what was loaded ahead, which takes six batches after a compilation.
        for _ in range(7 * cores - 1):
            next(batches)
        wall, cpu, count = time.perf_counter(), cpu_seconds(), turns * cores * _IMAGES_PER_TURN
        for _ in range(count // BATCH):
            next(batches)
        rate, cost = count / (time.perf_counter() - wall), (cpu_seconds() - cpu) / count
    print(json.dumps({"rate": rate, "cpu_seconds": cost, "first_seconds": first}))


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]), *map(int, sys.argv[4:]))
