"""What an encoder computes in, and how exactly matrices are multiplied."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

PRECISIONS = ("auto", "float32", "bfloat16")


def compute_dtype(precision: str) -> Any:
    """`auto` is bfloat16 on the accelerators that have it, and float32 elsewhere."""
    if precision != "auto":
        return jnp.dtype(precision)
    device = jax.local_devices()[0]
    is_recent_gpu = (
        "cuda" in device.client.platform_version and float(device.compute_capability) >= 8
    )
    return jnp.dtype("bfloat16" if device.platform == "tpu" or is_recent_gpu else "float32")


@contextlib.contextmanager
def products(precision: str) -> Iterator[None]:
    """Where `precision` is float32, so are the products and convolutions traced in here.

    Left alone, a GPU rounds their operands to TF32 and a TPU to bfloat16. The setting belongs to
    the thread, so put it on the traced function: `jax.jit(products(precision)(function))`.
    """
    is_exact = compute_dtype(precision) == jnp.float32
    with jax.default_matmul_precision("highest") if is_exact else contextlib.nullcontext():
        yield
