"""Orbax checkpoints of the training state, written while training goes on."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from fopro_jax.errors import FoproError
from fopro_jax.training import hosts
from fopro_jax.webly.state import Params, TrainState

History = list[dict[str, Any]]


class Checkpoints:
    """The last two states, in NumPy, so that any number of devices can take them up.

    The first host keeps them, and sends the others what it restores.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._orbax = directory, None
        if hosts.is_first():
            self._orbax = ocp.training.Checkpointer(
                directory.resolve(),
                context=hosts.solo_orbax(),
                preservation_policy=ocp.training.preservation_policies.LatestN(2),
                cleanup_tmp_directories=True,
            )

    def save(self, state: TrainState, history: History) -> None:
        """Starts to write a state that is on the host."""
        if self._orbax:
            self._orbax.save_async(
                int(state.step), state, force=True, custom_metadata={"history": history}
            )

    def restore(self, like: Callable[[int], TrainState]) -> tuple[TrainState, History] | None:
        """The latest state, if there is one. `like` gives the state's shapes at a step."""
        latest = self._orbax.latest if self._orbax else None
        step = hosts.from_each(latest and latest.step)[0]
        if step is None:
            return None
        state, history = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like(step)), []
        with hosts.together(), _reading(self._directory / str(step)):
            if self._orbax:
                state = self._orbax.load(step, state)
                history = self._orbax.metadata(step).custom_metadata["history"]
        return multihost_utils.broadcast_one_to_all(state), hosts.from_each(history)[0]

    def close(self) -> None:
        """Waits for the last save."""
        if self._orbax:
            self._orbax.close()


def save_tree(path: Path, tree: Any, metadata: dict[str, Any]) -> None:
    """`ocp.save` for one host alone. That function waits for all, whatever its context says."""
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        with ocp.training.Checkpointer(
            Path(scratch).resolve(), context=hosts.solo_orbax()
        ) as orbax:
            orbax.save(0, tree, custom_metadata=metadata)
        shutil.rmtree(path, ignore_errors=True)
        Path(scratch, "0").rename(path)


def latest_params(directory: Path) -> Params:
    """The weights in a run's last checkpoint, or none if its checkpoints have been deleted."""
    if not directory.is_dir():
        return {}
    with (
        ocp.training.Checkpointer(directory.resolve(), context=hosts.solo_orbax()) as orbax,
        _reading(directory),
    ):
        return orbax.load()["params"] if orbax.latest else {}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise FoproError(f"{path} is damaged.") from error
