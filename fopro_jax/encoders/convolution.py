"""Convolution that avoids the slow paths of XLA on CPUs."""

import jax
import jax.numpy as jnp


def convolve(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolves x [B, H, W, I] with kernel [K, K, I, O], padding each side with K // 2 zeros."""
    size, (_, height, width, _) = len(kernel), x.shape
    pad = size // 2
    if jax.default_backend() != "cpu" or max(height, width) > 2 * stride:
        return jax.lax.conv_general_dilated(
            x,
            kernel,
            (stride, stride),
            [(pad, pad)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
    x = jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    taps = [
        x[:, i : i + height : stride, j : j + width : stride]
        for i in range(size)
        for j in range(size)
    ]
    return jnp.concatenate(taps, -1) @ kernel.reshape(-1, kernel.shape[-1])
