"""Rounds a layer's weights to a few bits.

Shapes: K inputs, N outputs, and G blocks of inputs. Each block has a scale for each output.
"""

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

_SHRINKINGS = np.linspace(1, 0.7, 7, dtype=np.float32)
_DAMPING = 0.1  # Of the inputs' mean square. It stands for what the sample did not show.
_STRIDE = 64


def nearest(weights: np.ndarray, scales: np.ndarray, bits: int) -> np.ndarray:
    """The signed integers whose products with `scales` lie nearest to `weights`, as floats."""
    return np.rint(weights / scales).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def in_blocks(
    weights: np.ndarray, moments: np.ndarray, block: int, bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """Integers [K, N] and float16 scales [G, N], for inputs x with `moments` E[x^T x] [K, K]."""
    damping = _DAMPING * np.diag(moments).mean() + 1e-12
    moments = moments + damping * np.eye(len(moments), dtype=np.float32)
    blocks = weights.reshape(-1, block, weights.shape[1])
    with threadpool_limits(1, "blas"):
        scales = fit_scales(blocks, np.diag(moments).reshape(-1, block, 1), bits)[:, 0]
        codes = compensated(weights, np.repeat(scales, block, axis=0), moments, bits)
    return codes, scales.astype(np.float16)


def fit_scales(blocks: np.ndarray, importance: np.ndarray, bits: int) -> np.ndarray:
    """[G, 1, N], exact in float16, for weights [G, K / G, N] whose errors weigh [G, K / G, 1].

    There is one more negative integer than positive, so the largest weight gets that one. Smaller
    scales are tried too, which clip it and suit the others better.
    """
    low, high = blocks.min(axis=1, keepdims=True), blocks.max(axis=1, keepdims=True)
    widest = np.where(high > -low, high, low) / -(2 ** (bits - 1))
    candidates = np.multiply.outer(_SHRINKINGS, widest).astype(np.float16).astype(np.float32)
    candidates[candidates == 0] = 1
    errors = [
        importance.mT @ np.square(nearest(blocks, scales, bits) * scales - blocks)
        for scales in candidates
    ]
    return np.take_along_axis(candidates, np.argmin(errors, axis=0)[None], axis=0)[0]


def compensated(
    weights: np.ndarray, scales: np.ndarray, moments: np.ndarray, bits: int
) -> np.ndarray:
    """Integers q that keep |x (weights - scales q)| small.

    This is GPTQ (Frantar et al., 2023): rows are rounded in turn, the most used first, and each
    makes up for the errors of those before it. With moments = R^T R for a triangular R, the loss
    is the sum over rows i of |sum_j R_ij error_j|^2. weights and scales are [K, N].
    """
    order = np.argsort(np.diag(moments))
    factor = scipy.linalg.cholesky(moments[order][:, order], check_finite=False)
    factor /= np.diag(factor)[:, None]
    weights, scales = weights[order], scales[order]
    codes, errors = np.zeros_like(weights), np.zeros_like(weights)
    for stop in range(len(weights), 0, -_STRIDE):
        start = max(stop - _STRIDE, 0)
        targets = weights[start:stop] + factor[start:stop, stop:] @ errors[stop:]
        for row in reversed(range(start, stop)):
            target = targets[row - start] + factor[row, row:stop] @ errors[row:stop]
            codes[row] = nearest(target, scales[row], bits)
            errors[row] = weights[row] - codes[row] * scales[row]
    return codes[np.argsort(order)]
