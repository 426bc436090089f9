"""Matrix products of 16-bit operands, with float32 sums and results.

They serve devices that have units for those, but do not compute whole networks in bfloat16.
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

_ROUNDED = "bfloat16"  # JAX's name for its least exact products.
_LEAST_SIDE = 128  # XLA hands smaller products to code that has no bfloat16.


def fast_operands() -> Any:
    """bfloat16 on CPUs such as Zen 4 and Sapphire Rapids, float16 on a V100 or T4, or else None."""
    device = jax.local_devices()[0]
    if "cuda" in device.client.platform_version:
        return jnp.dtype("float16") if 7 <= float(device.compute_capability) < 8 else None
    return jnp.dtype("bfloat16") if device.platform == "cpu" and _has_bfloat16_units() else None


@functools.cache
def _has_bfloat16_units() -> bool:
    return (flags := Path("/proc/cpuinfo")).exists() and "avx512_bf16" in flags.read_text()


def operand_dtype(precision: str) -> Any:
    """What the products round to, or None if they take their operands as they are."""
    return fast_operands() if precision == "auto" else None


def mixed_precision(precision: str) -> contextlib.AbstractContextManager[Any]:
    """Makes the products that are traced in here round their operands, where that is fast."""
    if operand_dtype(precision) is None:
        return contextlib.nullcontext()
    return jax.default_matmul_precision(_ROUNDED)  # It is part of jit's cache key.


def with_rounded_kernels(variables: Any, precision: str) -> Any:
    """So that a frozen network need not round its dense layers' kernels in each call."""

    def rounded(path: tuple[Any, ...], leaf: Any) -> Any:
        return leaf.astype(dtype) if path[-1].key == "kernel" and leaf.ndim == 2 else leaf

    dtype = operand_dtype(precision)
    return variables if dtype is None else jax.tree.map_with_path(rounded, variables)


def _rounds(x: Array, *sides: int) -> bool:
    if jax.config.values["jax_default_matmul_precision"] != _ROUNDED:
        return False  # An export's sides are symbols, which cannot be compared.
    return x.dtype == jnp.float32 and min(sides) >= _LEAST_SIDE and fast_operands() is not None


def dot_general(x: Array, kernel: Array, *args: Any, **options: Any) -> Array:
    """For `nn.Dense`. [..., I], [I, O] -> [..., O]."""
    if _rounds(x, x.size // len(kernel), *kernel.shape):
        return rounded_product(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], -1)
    return jax.lax.dot_general(x, kernel, *args, **options)


def matmul(left: Array, right: Array, result: Any = None) -> Array:
    """For attention. [..., N, I], [..., I, O] -> `result`[..., N, O]."""
    if not _rounds(left, left.shape[-2]):
        return jnp.matmul(left, right, preferred_element_type=result)
    stacks = (x.reshape(-1, *x.shape[-2:]) for x in (left, right))  # XLA widens for two such axes.
    return rounded_product(*stacks).reshape(*left.shape[:-1], -1)


@jax.custom_vjp
def rounded_product(x: Array, kernel: Array) -> Array:
    """[..., N, I], [..., I, O] -> [..., N, O]. JAX's own gradient would multiply in float32."""
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(fast_operands()), kernel.astype(fast_operands())
    # XLA would fold attention's transposes into the product, and then widen both operands.
    x, kernel = jax.lax.optimization_barrier((x, kernel))
    return _product(x, kernel), (x, kernel)


def _backward(operands: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    x, kernel = operands
    # Fused with the transpose before it, the rounding is ten times as slow.
    upstream = jax.lax.optimization_barrier(upstream)
    # Gradients are too small for float16's range.
    scale = jnp.abs(upstream).max() / 2**12 + 1e-30 if x.dtype == jnp.float16 else 1
    upstream = (upstream / scale).astype(x.dtype)
    columns = with_layout_constraint(x.mT, Layout(tuple(range(x.ndim))))  # Or it is widened.
    return scale * _product(upstream, kernel.mT), scale * _product(columns, upstream)


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


rounded_product.defvjp(_forward, _backward)
