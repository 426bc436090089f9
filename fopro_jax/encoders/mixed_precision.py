"""Matrix products of bfloat16 operands, with float32 sums and results, on CPUs that have the units.

Everything between the products stays in float32.
"""

import contextlib
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.layout import Layout, with_layout_constraint

_BFLOAT16 = "bfloat16"
_LEAST_SIDE = 128  # XLA hands smaller products to code that has no bfloat16.


@functools.cache
def has_bfloat16_units() -> bool:
    """Whether JAX runs on a CPU with AVX-512's bfloat16, such as Zen 4 or Sapphire Rapids."""
    flags = Path("/proc/cpuinfo")
    return jax.default_backend() == "cpu" and flags.exists() and "avx512_bf16" in flags.read_text()


def is_mixed(precision: str) -> bool:
    return precision == "auto" and has_bfloat16_units()


def mixed_precision(precision: str) -> contextlib.AbstractContextManager[Any]:
    """Makes the `dot_general`s that are traced in here round their operands, where that is fast."""
    if is_mixed(precision):
        return jax.default_matmul_precision(_BFLOAT16)  # It is part of jit's cache key.
    return contextlib.nullcontext()


def dot_general(x: Array, kernel: Array, *args: Any, **options: Any) -> Array:
    """For `nn.Dense`. [..., I], [I, O] -> [..., O]."""
    is_asked = jax.config.values["jax_default_matmul_precision"] == _BFLOAT16
    if (
        is_asked
        and x.dtype == jnp.float32
        and min(x.size // len(kernel), *kernel.shape) >= _LEAST_SIDE
    ):
        return rounded_product(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)
    return jax.lax.dot_general(x, kernel, *args, **options)


@jax.custom_vjp
def rounded_product(x: Array, kernel: Array) -> Array:
    """[N, I], [I, O] -> [N, O]. JAX's own gradient would multiply in float32."""
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _product(x, kernel), (x, kernel)


def _backward(operands: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    x, kernel = operands
    # Fused with the transpose before it, the rounding is ten times as slow.
    upstream = jax.lax.optimization_barrier(upstream).astype(jnp.bfloat16)
    # XLA would fold this transpose into the product, and then widen both operands.
    columns = with_layout_constraint(x.T, Layout((0, 1)))
    return _product(upstream, kernel.T), _product(columns, upstream)


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


rounded_product.defvjp(_forward, _backward)
