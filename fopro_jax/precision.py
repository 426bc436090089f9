"""What an encoder computes in."""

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
