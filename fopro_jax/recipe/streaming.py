"""Passes over more rows than memory holds. Shapes: N rows, D channels, B rows in a chunk.

Whatever costs D or more for each row is a `kernel`, which sees chunks of one shape on the device.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.cpu import FUSED_SUMS, supported, usable_cores
from fopro_jax.precision import products as at_precision

# A CPU is fastest when a chunk fits its cache.
_CPU_ROWS, _ACCELERATOR_ROWS, _FEWEST_ROWS, HOST_ROWS = 512, 8192, 64, 8192
_MOST_THREADS = 8
_FEW_VECTORS = 64  # Up to here, a product with all is quicker than picking some out.


class Features(Protocol):
    """[N, D]: an array, or anything else that gives the rows at a slice or at indices."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
    """`source[rows]`, which is not read until it is indexed."""

    source: Features
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.source.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> np.ndarray:
        return self.source[self.rows[chosen]]


def read(features: Features, rows: Any = slice(None)) -> np.ndarray:
    """A float32 copy of some rows."""
    return features[rows].astype(np.float32)


def sample(rows: np.ndarray, most: int) -> np.ndarray:
    """All of the rows, or a fixed random draw of `most` of them, in their order."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with float32 products on any device.

    The setting goes around the call, or threads that differ in it would each trace anew.
    """

    @functools.cache
    def jitted() -> Callable[..., Any]:  # Not before the first call: an import must not start JAX.
        return jax.jit(function, compiler_options=supported(FUSED_SUMS), **options)

    return at_precision("float32")(lambda *args, **kwargs: jitted()(*args, **kwargs))


def chunk_size(count: int) -> int:
    """A power of two, so that sets of all sizes share a few compiled programs."""
    most = _CPU_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_ROWS
    return min(most, max(_FEWEST_ROWS, 1 << (count - 1).bit_length()))


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    """Zeros follow the rows, up to `size` of them."""
    if len(rows) == size:
        return rows
    return np.concatenate([rows, np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])


def slices(count: int, size: int) -> Iterator[slice]:
    """At least one, so that even no rows give a result of the right shape."""
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def on_device(function: Callable[..., Any], constants: Any, *columns: Features) -> Any:
    """function(constants, *columns), for a kernel that treats each of the N rows on its own."""
    constants, size = jax.device_put(constants), chunk_size(len(columns[0]))

    def call(*chunks: np.ndarray) -> Any:
        outputs = function(constants, *(padded(chunk, size) for chunk in chunks))
        return jax.tree.map(lambda output: np.asarray(output)[: len(chunks[0])], outputs)

    return by_rows(call, *columns, size=size)


def by_rows(function: Callable[..., Any], *columns: Features, size: int = HOST_ROWS) -> Any:
    """function(*columns), a chunk of rows at a time on each core. It may return a tree of arrays.

    Its temporary arrays are thus small, whatever N is.
    """
    count = len(columns[0])
    first, *rest = slices(count, size)
    outputs, tree = jax.tree.flatten(function(*(column[first] for column in columns)))
    outputs = [padded(output, count) for output in outputs]

    def fill(rows: slice) -> None:
        found = jax.tree.leaves(function(*(column[rows] for column in columns)))
        for output, values in zip(outputs, found, strict=True):
            output[rows] = values

    with ThreadPoolExecutor(usable_cores(_MOST_THREADS)) as pool:
        list(pool.map(fill, rest))
    return jax.tree.unflatten(tree, outputs)


def products(
    features: Features, vectors: np.ndarray, chosen: np.ndarray, centre: Any = 0.0
) -> np.ndarray:
    """(x_i - centre) . v_c for each row's chosen c. [N, D], [C, D], int[N, k] -> [N, k]."""
    return on_device(_products, (centre, vectors), features, chosen.astype(np.int32, copy=False))


def products_with(features: Features, vector: np.ndarray) -> np.ndarray:
    """x_i . v. [N, D], [D] -> [N]."""
    return products(features, vector[None], np.zeros((len(features), 1), np.int32))[:, 0]


@kernel
def _products(constants: Any, chunk: jax.Array, chosen: jax.Array) -> jax.Array:
    centre, vectors = constants
    # Left alone, XLA would convert and centre a row again for each vector.
    rows = jax.lax.optimization_barrier(chunk.astype(jnp.float32) - centre)
    if len(vectors) <= max(_FEW_VECTORS, 4 * chosen.shape[1]):
        return jnp.take_along_axis(rows @ vectors.T, chosen, axis=1)
    return jnp.sum(rows[:, None] * vectors[chosen], axis=2)
