"""Orbax checkpoints of the training state, written while training goes on."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from fopro_jax.errors import FoproError
from fopro_jax.webly.state import TrainState

History = list[dict[str, Any]]


class Checkpoints:
    """The last two states, in NumPy, so that any number of devices can take them up."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._orbax = ocp.training.Checkpointer(
            directory.resolve(),
            preservation_policy=ocp.training.preservation_policies.LatestN(2),
            cleanup_tmp_directories=True,
        )

    def save(self, state: TrainState, history: History) -> None:
        """Starts to write a state that is on the host."""
        self._orbax.save_async(
            int(state.step), state, force=True, custom_metadata={"history": history}
        )

    def restore(self, like: Callable[[int], TrainState]) -> tuple[TrainState, History] | None:
        """The latest state, if there is one. `like` gives the state's shapes at a step."""
        if self._orbax.latest is None:
            return None
        step = self._orbax.latest.step
        shapes = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like(step))
        try:
            return self._orbax.load(step, shapes), self._orbax.metadata(step).custom_metadata[
                "history"
            ]
        except Exception as error:
            raise FoproError(f"{self._directory / str(step)} is damaged.") from error

    def close(self) -> None:
        """Waits for the last save."""
        self._orbax.close()
