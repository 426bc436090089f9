"""Loads things ahead of their use and in order, on Grain's threads or worker processes."""

import contextlib
import gc
import importlib.util
import itertools
import multiprocessing
import os
import shutil
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fopro_jax.cpu import reuse_freed_memory, usable_cores
from fopro_jax.errors import FoproError

Piece = TypeVar("Piece")
Group = TypeVar("Group")

PIECE = 16  # The most images that a thread or a worker should load at a time.
# The Python that one view of one image costs. No other thread of the process runs meanwhile.
VIEW_SECONDS = 3e-4
_SECONDS_TO_START = 1.5
_MOST_THREADS, _MOST_WORKERS = 32, 64
# Workers hand their arrays over in shared memory, of which a container may have only 64 MB.
_SHARED_MEMORY, _SHARED_BYTES_PER_WORKER = Path("/dev/shm"), 2**27
_FILES_PER_WORKER, _OTHER_FILES = 32, 64  # Open in the parent, to which a Mac allows only 256.
_STARTING = threading.Lock()


def workers_for(python_seconds: float) -> int:
    """How many worker processes pay for a job with this much Python in it. 0 means threads.

    The environment's FOPRO_WORKERS overrules it.
    """
    if multiprocessing.current_process().daemon:  # A member of a pool may have no children.
        return 0
    if chosen := os.environ.get("FOPRO_WORKERS"):
        if not chosen.isdecimal():
            raise FoproError(f"FOPRO_WORKERS takes a whole number, such as 4, not {chosen!r}.")
        return int(chosen)
    if python_seconds < _SECONDS_TO_START:
        return 0
    workers = usable_cores(_MOST_WORKERS)
    if _SHARED_MEMORY.is_dir():
        workers = min(workers, shutil.disk_usage(_SHARED_MEMORY).free // _SHARED_BYTES_PER_WORKER)
    if os.name == "posix":
        workers = min(workers, (os.sysconf("SC_OPEN_MAX") - _OTHER_FILES) // _FILES_PER_WORKER)
    return workers if workers > 1 else 0


def load_in_order(
    load: Callable[[np.ndarray], Piece],
    jobs: np.ndarray | range,
    gather: Callable[[list[Piece]], Group],
    *,
    piece: int = 1,
    group: int = 1,
    ahead: int = 2,
    workers: int = 0,
) -> Generator[Group, None, None]:
    """Loads `piece` jobs at a time, and yields what `gather` makes of each `group` of pieces.

    It keeps up to `ahead` results ready until it is closed. With `workers`, `load` is pickled, and
    should come from modules that need no JAX. `gather` runs in this process, and should copy
    the arrays that it keeps, since they may be in shared memory.
    """
    if len(jobs) <= piece:
        if len(jobs):
            yield gather([load(np.asarray(jobs))])
        return
    import grain  # It takes half a second, which one photo need not wait for.

    source: Any = jobs
    loaded = grain.MapDataset.source(source).batch(piece, batch_fn=np.array).map(load)
    with contextlib.ExitStack() as stack:
        if workers := min(workers, len(loaded)):
            stack.callback(gc.collect)  # Grain's closed iterators hold their files, in cycles.
            sent = loaded.to_iter_dataset(grain.ReadOptions(0, 0))
            options = grain.MultiprocessingOptions(workers)
            pieces = sent.mp_prefetch(options, worker_init_fn=_start_worker)
        else:
            threads = usable_cores(_MOST_THREADS)
            pieces = loaded.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
        groups = grain.experimental.ThreadPrefetchIterDataset(
            pieces.batch(group, batch_fn=list).map(gather), prefetch_buffer_size=ahead
        )
        yield from _iterate(groups, starting=-(-workers // group))


def _iterate(groups: Any, starting: int) -> Iterator[Any]:
    """Once the first `starting` groups have come, every worker has started."""
    with contextlib.closing(iter(groups)) as results:
        with _hiding_main() if starting else contextlib.nullcontext():
            first = list(itertools.islice(results, starting))
        while first:
            yield first.pop(0)
        yield from results


@contextlib.contextmanager
def _hiding_main() -> Iterator[None]:
    """A spawned process runs its parent's main module again, which would repeat a script that has
    no main guard. It finds that module by `__spec__`, so it can be pointed at another."""
    with _STARTING:
        main = sys.modules["__main__"]
        own = getattr(main, "__spec__", None)
        main.__spec__ = importlib.util.find_spec("fopro_jax.data.worker_main")
        try:
            yield
        finally:
            main.__spec__ = own


def _start_worker(index: int, count: int) -> None:
    reuse_freed_memory()  # Each image would otherwise fault in its pages anew.
    _end_with_parent()


def _end_with_parent() -> None:
    """A parent that is killed, as a notebook's kernel is on a restart, cannot stop its workers."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
