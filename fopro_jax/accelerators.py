"""Sharing a machine's accelerator, and noticing one that goes unused."""

import importlib.metadata
import logging
import os
from pathlib import Path

logger = logging.getLogger(__name__)

_DEVICE_FILES = Path("/dev")


def allocate_as_needed() -> None:
    """JAX would otherwise take 75% of a GPU at once. It has no effect once JAX has started."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def warn_of_unused_gpu() -> None:
    """Says why JAX is not using this machine's NVIDIA GPU, unless the user chose so. Starts JAX."""
    import jax

    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_chosen = is_hidden or jax.config.values["jax_platforms"] == "cpu"
    if is_chosen or jax.default_backend() != "cpu" or not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return
    extra, cause = "cuda13", "JAX's CUDA plugin is not installed"
    for cuda in ("cuda12", "cuda13"):
        for plugin in importlib.metadata.distributions(name=f"jax-{cuda}-plugin"):
            extra, cause = cuda, f"the CUDA plugin is {plugin.version}, and does not match JAX"
            if plugin.version == importlib.metadata.version("jaxlib"):
                cause = "CUDA did not start. Check the driver and the free memory with `nvidia-smi`"
    logger.warning(
        'This job runs on the CPU, not the GPU: %s. `pip install "jax[%s]==%s"` installs all that '
        "JAX needs. cuda13 is for drivers from 580, and cuda12 for earlier ones.",
        cause,
        extra,
        jax.__version__,
    )
