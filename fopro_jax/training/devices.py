"""Runs a per-device function on all devices of all hosts, under `jit` or `pmap`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fopro_jax.webly.collective import AXIS
from fopro_jax.webly.method import Stage
from fopro_jax.webly.state import Batch, Metrics, TrainState

Tree = TypeVar("Tree")
Step = Callable[[TrainState, Batch, Array], tuple[TrainState, Metrics]]
_SAME, _SPLIT = PartitionSpec(), PartitionSpec(AXIS)


def on_host(tree: Tree) -> Tree:
    """A copy in NumPy of what is the same on every device. It outlives a donated original."""
    return jax.tree.map(np.array, jax.device_get(tree))


class Devices:
    """The state is whole on every device; a batch is split over them, host after host."""

    def __init__(self, parallel: str = "jit", devices: list[Any] | None = None) -> None:
        self._pmap = parallel == "pmap"
        self._devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self._mesh = Mesh(np.array(self._devices), (AXIS,))
        self.count = len(self._devices)

    def local_positions(self, batch_size: int) -> np.ndarray:
        """This host's places in a global batch. Those from `batch_size` on are padding."""
        per_host = -(-batch_size // self.count) * len(self._mesh.local_devices)
        return jax.process_index() * per_host + np.arange(per_host)

    def replicate(self, tree: Tree) -> Tree:
        mesh = self._mesh.local_mesh if self._pmap else self._mesh
        sharding = NamedSharding(mesh, _SAME)
        return jax.tree.map(
            lambda leaf: jax.make_array_from_process_local_data(sharding, on_host(leaf)), tree
        )

    def split(self, batch: Batch) -> Batch:
        """Sends this host's rows of a batch to its devices."""
        if self._pmap:
            local = self._mesh.local_mesh
            batch = jax.tree.map(lambda rows: rows.reshape(local.size, -1, *rows.shape[1:]), batch)
            return jax.device_put(batch, NamedSharding(local, _SPLIT))
        return jax.make_array_from_process_local_data(NamedSharding(self._mesh, _SPLIT), batch)

    def compile_step(self, stage: Stage) -> Step:
        """(state, batch, key) -> (state, metrics). The step's own key comes from `state.step`."""

        def step(state: TrainState, batch: Batch, key: Array) -> tuple[TrainState, Metrics]:
            state, shares = stage.update(stage, state, batch, jax.random.fold_in(key, state.step))
            return state, jax.lax.psum(shares, AXIS)

        return self._compile(step, (False, True, False), donate=(0,))

    def compile_measure(self, measure: Callable[[TrainState, Batch], Any]) -> Callable[..., Any]:
        """(state, batch) -> (what `measure` returns, `batch.valid`), for the global batch."""

        def gathered(state: TrainState, batch: Batch) -> Any:
            return jax.lax.all_gather((measure(state, batch), batch.valid), AXIS, tiled=True)

        return self._compile(gathered, (False, True), donate=())

    def _compile(
        self, function: Callable[..., Any], is_split: tuple[bool, ...], donate: tuple[int, ...]
    ) -> Callable[..., Any]:
        if self._pmap:
            return jax.pmap(
                function,
                AXIS,
                in_axes=tuple(0 if split else None for split in is_split),
                out_axes=None,
                donate_argnums=donate,
                devices=self._devices,
            )
        # With check_vma, JAX would sum gradients over devices itself, and pmap does not.
        per_device = jax.shard_map(
            function,
            mesh=self._mesh,
            in_specs=tuple(_SPLIT if split else _SAME for split in is_split),
            out_specs=_SAME,
            check_vma=False,
        )
        return jax.jit(per_device, donate_argnums=donate)
