"""Times functions in turn, each in its own process so that memory and threads are its own."""

import contextlib
import math
import multiprocessing
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fopro_jax.cpu import reuse_freed_memory
from fopro_jax.studies.markdown import markdown_table

_TURN_SECONDS = 1.0


class Contender(NamedTuple):
    """`run(n)` does the work n times, waits for the device, and returns the last result."""

    run: Callable[[int], object]
    device_bytes: Callable[[], int] | None = None


class Timing(NamedTuple):
    """Medians for doing the work once. The first time, which compiles, is kept apart."""

    seconds: float
    cpu_seconds: float
    spread: float  # The interquartile range over the median.
    first_seconds: float
    first_result: object
    peak_bytes: int


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def race(builders, turns, *, count=None, build_together=False, on_default_heap=()):
    """A Timing for each name. `builders` are picklable, and each returns a Contender.

    A turn does the work `count` times, or else for about a second. Each contender calls
    `reuse_freed_memory`, but for the names in `on_default_heap`.
    """
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pools = {
            name: stack.enter_context(
                ProcessPoolExecutor(
                    1, spawn, None if name in on_default_heap else reuse_freed_memory
                )
            )
            for name in builders
        }
        firsts = {}
        for name, build in builders.items():
            firsts[name] = pools[name].submit(_start, build)
            if not build_together:
                firsts[name].result()
        firsts = {name: first.result() for name, first in firsts.items()}
        counts = {}
        for name, pool in pools.items():
            once, _ = pool.submit(_turn, 1).result()
            counts[name] = count or math.ceil(_TURN_SECONDS / once)
        rounds = [
            {name: pool.submit(_turn, counts[name]).result() for name, pool in pools.items()}
            for _ in range(turns)
        ]
        timings = {}
        for name, pool in pools.items():
            wall, cpu = zip(*(one[name] for one in rounds), strict=True)
            low, median, high = statistics.quantiles(wall, method="inclusive")
            spread, peak = (high - low) / median, pool.submit(_peak).result()
            timings[name] = Timing(median, statistics.median(cpu), spread, *firsts[name], peak)
        return timings


def time_command(command, environment=None):
    """Runs a command to its end. The peak is that of its main process."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=output, stderr=log, env=environment)
        while process.poll() is None:
            peak = max(peak, high_water(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{log.read()}\n{command} exited with {process.returncode}.")
        return Finished(seconds, peak, output.read())


def show(title, header, rows):
    print(f"\n{title}\n\n{markdown_table(header, *rows)}", flush=True)


def high_water(process="self"):
    """The most memory that a process has held. `getrusage` would count its parent's too."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


_contender: Contender  # Of this worker process.


def _start(build):
    global _contender
    _contender, start = build(), time.perf_counter()
    result = _contender.run(1)
    return time.perf_counter() - start, result


def _turn(count):
    wall, cpu = time.perf_counter(), time.process_time()
    _contender.run(count)
    return (time.perf_counter() - wall) / count, (time.process_time() - cpu) / count


def _peak():
    return (_contender.device_bytes or high_water)()
