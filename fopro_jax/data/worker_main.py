"""What a worker process runs as its main module, before it imports anything else."""

import importlib
import os
import signal
import sys

from fopro_jax.cpu import reuse_freed_memory

if __name__ == "__mp_main__":
    # Ctrl-C and a scheduler's SIGTERM reach every process of a job. The parent may still need a
    # few batches before it can save, and then stops its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    reuse_freed_memory()
    os.environ.update(JAX_PLATFORMS="cpu", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # Grain imports JAX and Orbax if it can, which takes a second and 200 MB in every worker.
    sys.modules["jax"] = None  # type: ignore[assignment]
    importlib.import_module("grain")
    del sys.modules["jax"]
