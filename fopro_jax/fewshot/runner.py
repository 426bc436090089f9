"""Runs an episode classifier over many episodes: vmapped, in chunks, on all devices."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from ml_collections import ConfigDict

from fopro_jax.cpu import ONE_CORE_PER_OPERATION, WIDE_VECTORS, supported, usable_cores
from fopro_jax.fewshot.episodes import Episode
from fopro_jax.fewshot.methods import Method

# On a CPU, a chunk that stays in the cache is faster than one that fills the memory.
_CPU_CHUNK_BYTES = 16 * 2**20


def compile_episodes(
    method: Method,
    fitted: Any,
    features: np.ndarray,
    labels: np.ndarray,
    names: np.ndarray | None,
    rows: np.ndarray,
    config: ConfigDict,
) -> Callable[[], Iterator[np.ndarray]]:
    """Returns a function that yields the accuracy of every episode, in order, chunk by chunk.

    Args:
      fitted: What `method.fit` returned.
      features: [n, d], of the novel classes.
      labels: [n], indices into `names` [classes, e].
      rows: [episodes, ways, shots + queries], indices into `features`.
    """

    def accuracy(shared: Any, rows: jax.Array, key: jax.Array) -> jax.Array:
        fitted, features, labels, names = shared
        support, queries = rows[:, : config.shots], rows[:, config.shots :]
        episode_names = None if names is None else names[labels[rows[:, 0]]]
        episode = Episode(features[support], features[queries.ravel()], episode_names)
        scores = method.classify(fitted, episode, key, config)
        correct = scores.argmax(-1).reshape(queries.shape) == jnp.arange(len(rows))[:, None]
        return jnp.where(jnp.isfinite(scores).all(), correct.mean(), jnp.nan)

    def chunk_accuracies(shared: Any, rows: jax.Array, keys: jax.Array) -> jax.Array:
        if len(rows) == 1:  # XLA's CPU products are slower with a batch axis of one.
            return accuracy(shared, rows[0], keys[0])[None]
        return jax.vmap(accuracy, (None, 0, 0))(shared, rows, keys)

    features = jax.jit(lambda fitted, x: method.transform(fitted, x, config))(fitted, features)
    devices = jax.local_devices()
    mesh = Mesh(np.array(devices), ("episodes",))
    whole, split = PartitionSpec(), PartitionSpec("episodes")
    run = jax.jit(
        jax.shard_map(
            chunk_accuracies,
            mesh=mesh,
            in_specs=(whole, split, split),
            out_specs=split,
            check_vma=False,
        )
    )
    shared = jax.device_put((fitted, features, labels, names), NamedSharding(mesh, whole))
    # A key depends on the seed and the episode alone, so chunks and devices do not change it.
    keys = np.array([(config.seed, index) for index in range(len(rows))], np.uint32)

    most = config.chunk or _episodes_that_fit(
        jax.make_jaxpr(accuracy)(shared, rows[0], keys[0]).jaxpr, devices[0]
    )
    size = even_chunk(-(-len(rows) // len(devices)), most) * len(devices)
    first = np.zeros(size, int)
    threads = _concurrent_chunks(devices) if len(rows) > size and not config.chunk else 1
    options = supported(ONE_CORE_PER_OPERATION | WIDE_VECTORS) if threads > 1 else None
    compiled = run.lower(shared, rows[first], keys[first]).compile(options)

    def run_chunk(start: int) -> np.ndarray:
        padded = np.minimum(np.arange(start, start + size), len(rows) - 1)
        return np.asarray(compiled(shared, rows[padded], keys[padded]))[: len(rows) - start]

    def run_all() -> Iterator[np.ndarray]:
        pool = ThreadPoolExecutor(threads)
        try:
            yield from pool.map(run_chunk, range(0, len(rows), size))
        finally:
            pool.shutdown(cancel_futures=True)

    return run_all


def even_chunk(episodes: int, most: int) -> int:
    """The smallest chunk that needs no more passes than a chunk of `most` does."""
    passes = -(-episodes // most)
    return -(-episodes // passes)


def _episodes_that_fit(one_episode: Any, device: jax.Device) -> int:
    """Counts every intermediate array of the jaxpr as live: generous, but needs no compilation."""
    arrays = [var.aval for equation in one_episode.eqns for var in equation.outvars]
    needed = sum(array.size * array.dtype.itemsize for array in arrays)
    stats = device.memory_stats()  # None on a CPU.
    budget = stats["bytes_limit"] - stats["bytes_in_use"] if stats else _CPU_CHUNK_BYTES
    return max(budget // needed, 1)


def _concurrent_chunks(devices: list[jax.Device]) -> int:
    """An episode's operations are too small to keep several CPU cores busy; several chunks do."""
    return usable_cores(16) if len(devices) == 1 and devices[0].platform == "cpu" else 1
