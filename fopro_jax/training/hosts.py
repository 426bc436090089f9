"""Many hosts on `jax.distributed`: how they meet, and the little they say outside a step.

Only the first host touches the run folder, so the hosts need share no file system. Every host
must make the same calls to this module in the same order. With one host, none of them talks.
"""

import contextlib
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from fopro_jax.data.image_set import ImageSet
from fopro_jax.errors import FoproError

_BYTES_PER_EXCHANGE = 2**26


def join_cluster(kind: str) -> None:
    """Meets the other hosts of a job that JAX knows how to read, such as `slurm` or `gcetpu`."""
    try:
        _initialize(cluster_detection_method=kind)
    except (ValueError, KeyError) as error:
        raise FoproError(
            f"This process is not part of a {kind} job. Launch it as one, or give --coordinator, "
            "--hosts and --host-id in place of --cluster."
        ) from error


def join_hosts(coordinator: str, hosts: int, host_id: int) -> None:
    """Meets the other hosts at `coordinator`, the ADDRESS:PORT on which host 0 listens."""
    port = re.fullmatch(r".+:([0-9]{1,5})", coordinator)
    if not port or not 0 < int(port[1]) < 2**16:
        raise FoproError(f"--coordinator takes host 0's ADDRESS:PORT, not {coordinator!r}.")
    if not 0 <= host_id < hosts:
        raise FoproError(f"--host-id counts from 0 and must be below --hosts, which is {hosts}.")
    _initialize(
        coordinator_address=coordinator,
        # Left alone, JAX listens on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator),
        num_processes=hosts,
        process_id=host_id,
        cluster_detection_method="deactivate",
    )


def _initialize(**how: Any) -> None:
    orbax = metadata.version("orbax-checkpoint")
    if tuple(map(int, re.findall(r"\d+", orbax))) < (0, 12, 13):
        raise FoproError(
            f"Orbax {orbax} cannot save from one host among many. "
            'Run: pip install "orbax-checkpoint>=0.12.13"'
        )
    # That service would swallow SIGTERM, which the loop answers with a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    # Hosts end together. One that fails alone should not wait minutes for the others.
    jax.distributed.initialize(**how, shutdown_timeout_seconds=30)


def is_first() -> bool:
    return jax.process_index() == 0


def from_each(value: Any) -> list[Any]:
    """Every host's `value`, which JSON must be able to hold."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    # Each length is a program to compile, so there are few of them.
    padded = np.frombuffer(text.ljust(max(1024, 2 ** longest.bit_length())), np.uint8)
    return [json.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def any_host(flags: list[bool]) -> list[bool]:
    """For each flag, whether any host has raised it."""
    return [any(raised) for raised in zip(*from_each(flags), strict=True)]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """If a user's mistake stops this block on one host, it stops all, and none is left waiting."""
    try:
        yield
    except (FoproError, OSError) as error:
        from_each(str(error))
        raise
    for host, message in enumerate(from_each(None)):
        if message is not None:
            raise FoproError(f"Host {host} stopped: {message}")


def from_first(compute: Callable[[], Any]) -> Any:
    """Runs `compute` on the first host alone, and gives every host its result, or its error."""
    with together():
        value = compute() if is_first() else None
    return from_each(value)[0]


def check_same(**values: Any) -> None:
    """Refuses hosts that would train different things, and so hang or drift apart."""
    first, *others = from_each(values)
    for host, theirs in enumerate(others, 1):
        if differing := [name for name in first if first[name] != theirs[name]]:
            raise FoproError(
                f"Hosts 0 and {host} have different {' and '.join(differing)}. "
                "Give every host the same command and the same files."
            )


def arrays_from_first(compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """As `from_first`, for arrays."""
    with together():
        arrays = compute() if is_first() else []
    if jax.process_count() == 1:
        return arrays
    likes = from_each([(array.shape, array.dtype.name) for array in arrays])[0]
    return multihost_utils.broadcast_one_to_all(list(arrays) or [np.zeros(*x) for x in likes])


def own_images(images: ImageSet) -> ImageSet:
    """This host's share."""
    return images.take(np.arange(jax.process_index(), len(images), jax.process_count()))


def exchange_rows(
    own: Iterable[np.ndarray], count: int, shape: tuple[int, ...], dtype: Any
) -> Iterator[np.ndarray]:
    """All `count` rows in order, a chunk [n, *shape] at a time, from each host's `own_images`."""
    hosts, row_bytes = jax.process_count(), math.prod(shape) * np.dtype(dtype).itemsize
    size = max(1, min(-(-count // hosts), _BYTES_PER_EXCHANGE // (hosts * row_bytes)))
    rows = iter(own)
    for start in range(0, count, size * hosts):
        chunk = np.zeros((size, *shape), dtype)
        for place, row in enumerate(itertools.islice(rows, size)):
            chunk[place] = row
        if hosts > 1:
            chunk = multihost_utils.process_allgather(chunk).swapaxes(0, 1).reshape(-1, *shape)
        yield chunk[: count - start]
    if next(rows, None) is not None:  # This also lets a stream come to its end.
        raise ValueError(f"This host gave more than its share of {count} rows.")


def all_rows(own: np.ndarray, count: int) -> np.ndarray:
    """`exchange_rows`, as one array."""
    return np.concatenate([own[:0], *exchange_rows(own, count, own.shape[1:], own.dtype)])
