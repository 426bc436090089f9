"""What makes this package faster on a CPU. docs/reference/architecture.md says why."""

import ctypes
import functools
import platform
from typing import Any

# XLA otherwise stops at 256 bits, even on a CPU that has AVX-512.
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# XLA otherwise does all that it can first, and holds the results. Scratch space of over 32 MB is
# mapped anew for each call, and its page faults take a quarter of ResNet's time.
LITTLE_SCRATCH: dict[str, Any] = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# For a program of which several copies run at once.
ONE_CORE_PER_OPERATION: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# XLA otherwise writes out all the terms of a long sum before it adds them, 40 times slower.
FUSED_SUMS: dict[str, Any] = {
    "xla_disable_hlo_passes": "tree_reduction_rewriter,dot-library-rewriter"
}
# For what runs once, and would take far longer to optimise than to run.
UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def supported(options: dict[str, Any]) -> dict[str, Any]:
    """Those of XLA's options that this JAX has. They are internal, and may go. It starts JAX."""
    return {name: value for name, value in options.items() if _compiles_with(name, value)}


@functools.cache
def _compiles_with(name: str, value: Any) -> bool:
    import jax

    try:
        jax.jit(lambda x: x).lower(0.0).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def usable_cores(most: int) -> int:
    """The cores that this process may use: under Slurm or in a container, only its share."""
    import joblib

    return min(joblib.cpu_count(), most)


def reuse_freed_memory() -> None:
    """Makes glibc keep large blocks on its heap, for the whole process. Call it before any thread.

    XLA allocates a step's scratch space anew each time. By default glibc maps such a block from
    the kernel and gives it back, so that every step faults all of its pages in again.
    Threads then share one lock, which slows small programs that run side by side, such as AFR's.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Only the main arena can hold a block of over 64 MB.
        mallopt(_M_MMAP_THRESHOLD, 2**30)  # Larger blocks could leave too large a hole.
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
