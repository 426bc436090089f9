"""Orbax checkpoints of the training state, written while training goes on."""

import functools
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from fopro_jax.errors import FoproError
from fopro_jax.formats.trees import checksum, explaining_writes, load_tree, solo_orbax
from fopro_jax.training import hosts
from fopro_jax.webly.state import Params, TrainState

logger = logging.getLogger(__name__)

History = list[dict[str, Any]]

# Where formats 1 and 3 kept what is now at these places.
_MOVED = {
    "opt_state/2/inner_states/encoder/inner_state/count": "opt_state/2/inner_state/count",
    "opt_state/2/inner_states/head/inner_state/count": "opt_state/3/inner_state/count",
}


class Checkpoints:
    """The last two states, in NumPy, so that any number of devices can take them up.

    The first host keeps them, and sends the others what it restores. `frozen` names the weights
    that a state rests on but does not hold.
    """

    def __init__(self, directory: Path, frozen: str | None = None) -> None:
        self._directory, self._frozen = directory.resolve(), frozen
        self._orbax: Any = None

    def save(self, state: TrainState, history: History) -> None:
        """Starts to write a state that is on the host."""
        if not hosts.is_first():
            return
        metadata = {"history": history, "frozen": self._frozen, "checksum": checksum(state)}
        with explaining_writes(self._directory):
            # Opened only now, because Orbax notes which steps exist, and `restore` may drop some.
            self._orbax = self._orbax or ocp.training.Checkpointer(
                self._directory,
                context=solo_orbax(),
                preservation_policy=ocp.training.preservation_policies.LatestN(2),
                cleanup_tmp_directories=True,
            )
            self._orbax.save_async(int(state.step), state, force=True, custom_metadata=metadata)

    def restore(self, like: Callable[[int], TrainState]) -> tuple[TrainState, History] | None:
        """The latest sound state, if there is one. `like` gives the state's shapes at a step."""

        def blank(step: int) -> TrainState:
            return jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like(step))

        with hosts.together():
            found = self._latest(like) if hosts.is_first() else None
        step, history = hosts.from_each((int(found[0].step), found[1]) if found else (0, None))[0]
        if history is None:
            return None
        return multihost_utils.broadcast_one_to_all(found[0] if found else blank(step)), history

    def close(self) -> None:
        """Waits for the last save."""
        if self._orbax:
            with explaining_writes(self._directory):
                self._orbax.close()

    def _latest(self, like: Callable[[int], TrainState]) -> tuple[TrainState, History] | None:
        for step in reversed(saved_steps(self._directory)):
            path = self._directory / str(step)
            try:
                stored, metadata = load_tree(path)
                state = _as_state(stored, like(step), path)
            except FoproError:
                aside = path.with_name(f"damaged-{step}")
                shutil.rmtree(aside, ignore_errors=True)
                path.rename(aside)
                logger.warning(
                    "Checkpoint %d is damaged, and now in %s. Going further back.", step, aside
                )
                continue
            if metadata["frozen"] != self._frozen:
                raise FoproError(
                    f"The encoder's weights have changed since {path} was saved. Put them back, "
                    "or choose another --workdir."
                )
            return state, metadata["history"]
        return None


def _as_state(stored: Any, like: TrainState, path: Path) -> TrainState:
    """Takes each array of `like` by its place, from the dicts and lists that Orbax gives."""
    name = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
    arrays = {name(place): array for place, array in jax.tree.leaves_with_path(stored)}

    def take(place: Any, leaf: Any) -> np.ndarray:
        array = arrays.get(name(place), arrays.get(_MOVED.get(name(place), "")))
        if array is None or array.shape != leaf.shape:
            raise FoproError(f"{path} lacks {name(place)}.")
        return array

    return jax.tree.map_with_path(take, like)


def latest_params(directory: Path) -> Params:
    """The weights in a run's last checkpoint, or none if its checkpoints have been deleted."""
    steps = saved_steps(directory)
    return load_tree(directory / str(steps[-1]))[0]["params"] if steps else {}


def saved_steps(checkpoints: Path) -> list[int]:
    """The steps of the whole checkpoints, in order. One being written has a longer name."""
    return sorted(int(path.name) for path in checkpoints.glob("[0-9]*") if path.name.isdecimal())
