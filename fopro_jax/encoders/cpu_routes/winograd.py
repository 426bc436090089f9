"""3x3 convolution at stride 1 by Winograd's minimal filtering (Lavin and Gray, 2016).

An m x m tile of the output is A^T [(G g G^T) * (B^T d B)] A, for the kernel g and the n x n pixels
d under it, where n = m + 2. That takes from 2.25 times fewer products at m = 2 to 4 times at m = 4.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class _Transforms(NamedTuple):
    data: np.ndarray  # B^T [n, n]
    kernel: np.ndarray  # G [n, 3]
    output: np.ndarray  # A^T [m, n]


def _transforms(tile: int) -> _Transforms:
    """Toom-Cook: polynomials are evaluated at n - 1 small points and at infinity."""
    points = np.array([0, 1, -1, 2, -2][: tile + 1])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    # Row i is the polynomial with a root at every finite point but the i-th.
    roots = [np.delete(points, i) for i in range(len(points))] + [points]
    data = np.array([np.pad(np.poly(r)[::-1], (0, len(points) - len(r))) for r in roots])
    scales = np.sum(data * evaluation(tile + 2), axis=1, keepdims=True)
    return _Transforms(data, evaluation(3) / scales, evaluation(tile).T)


def _on_both_axes(transform: np.ndarray, tiles: jax.Array) -> jax.Array:
    """T X T^T for a transform [p, q] and flattened tiles [q * q, ...], as one matrix product."""
    mixed = jnp.asarray(np.kron(transform, transform), jnp.float32) @ tiles.reshape(len(tiles), -1)
    return mixed.reshape(-1, *tiles.shape[1:])


@partial(jax.jit, static_argnums=1)
def _transform_data(x: jax.Array, tile: int) -> jax.Array:
    """B^T d B of every tile: [B, H, W, C] to [n * n, tiles, C]."""

    def along(x: jax.Array, axis: int) -> jax.Array:
        last = x.shape[axis] - tile - 1
        pixels = [jax.lax.slice_in_dim(x, i, i + last, tile, axis) for i in range(tile + 2)]
        # B is sparse, so sums are faster than a product.
        terms = (
            [float(weight) * pixel for weight, pixel in zip(row, pixels, strict=True) if weight]
            for row in _transforms(tile).data
        )
        return jnp.stack([reduce(jnp.add, row) for row in terms])

    padded = jnp.pad(x, [(0, 0), *((1, 1 + -side % tile) for side in x.shape[1:3]), (0, 0)])
    # Without the barrier, XLA would redo the first pass for each use in the second.
    columns = jax.lax.optimization_barrier(along(padded, -2))
    return along(columns, -3).reshape((tile + 2) ** 2, -1, x.shape[-1])


def _assemble(transform: np.ndarray, products: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Applies A^T [m, n] to products [n * n, tiles, C], and lays the tiles out as [B, H, W, C]."""
    tile, (batch, height, width, _) = len(transform), shape
    rows, columns = -(-height // tile), -(-width // tile)
    y = _on_both_axes(transform, products).reshape(tile, tile, batch, rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * tile, columns * tile, -1)
    return y[:, :height, :width]


def convolve(x: jax.Array, kernel: jax.Array, tile: int) -> jax.Array:
    """Convolves float32 x [B, H, W, I], padded by one, with kernel [3, 3, I, O]. `tile` is m."""
    transforms, data = _transforms(tile), _transform_data(x, tile)
    filters = _on_both_axes(transforms.kernel, kernel.reshape(9, *kernel.shape[2:]))
    return _assemble(transforms.output, data @ filters, x.shape)
