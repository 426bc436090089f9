"""Operations that runtimes have whole. Each is jitted, so that an export finds it by its name."""

import jax
import jax.numpy as jnp
from jax import Array

NORM_EPSILON = 1e-6


@jax.jit
def layer_norm(x: Array, scale: Array, bias: Array) -> Array:
    """Over the last axis, in float32."""
    return jax.nn.standardize(x.astype(jnp.float32), epsilon=NORM_EPSILON) * scale + bias


@jax.jit
def last_softmax(x: Array) -> Array:
    return jax.nn.softmax(x)


@jax.jit
def exact_gelu(x: Array) -> Array:
    """jax.nn.gelu goes through erfc, which takes three times as long on a CPU."""
    return (0.5 * x * (1 + jax.lax.erf(x.astype(jnp.float32) * 0.5**0.5))).astype(x.dtype)


@jax.jit
def tanh_gelu(x: Array) -> Array:
    return jax.nn.gelu(x, approximate=True)


@jax.jit
def hard_gate(x: Array) -> Array:
    """The hard sigmoid."""
    return jnp.clip(x * (1 / 6) + 0.5, 0, 1)


@jax.jit
def average_pool(x: Array) -> Array:
    """float[B, H, W, C] to float32[B, 1, 1, C]."""
    return x.mean((1, 2), dtype=jnp.float32, keepdims=True)
