"""Brings batches to the devices. Each host reads its own part of a batch."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from fopro_jax.data.parallel import PIECE, VIEW_SECONDS, load_in_order, workers_for
from fopro_jax.data.roster import Roster
from fopro_jax.progress import progress_bar
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.inputs import Draws, ImageInputs, Inputs, Views, at_places
from fopro_jax.webly.sampler import Sampler, Switch
from fopro_jax.webly.state import Batch, TrainState

Batches = contextlib.closing[Generator[Batch, None, None]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed:
    inputs: Inputs
    roster: Roster
    sampler: Sampler | Switch
    devices: Devices
    batch_size: int
    seed: int

    def batches(self, start: int, stop: int, strong: bool) -> Batches:
        """The batches of these steps, on the devices. Each depends on its step and the seed."""
        inputs, workers, pieces = self._divide((stop - start) * (1 + strong))
        draws = Draws(inputs, self.sampler, self.seed, self.batch_size, pieces, strong)
        jobs = range(start * len(pieces), stop * len(pieces))
        return contextlib.closing(
            load_in_order(draws.load, jobs, self._batch, group=len(pieces), workers=workers)
        )

    def survey(
        self,
        measure: Callable[[TrainState, Batch], Any],
        state: TrainState,
        rows: np.ndarray | None = None,
    ) -> tuple[Any, np.ndarray]:
        """See `method.Survey`. Every host gets every row's result."""
        surveyed = (np.arange(len(self.roster)) if rows is None else rows).astype(np.int32)
        size, compiled = self.batch_size, self.devices.compile_measure(measure)
        state = self.devices.replicate(state)
        starts = range(0, max(len(surveyed), 1), size)
        inputs, workers, pieces = self._divide(len(starts))
        own = np.concatenate([at_places(surveyed[at : at + size], pieces.ravel()) for at in starts])
        loaded = load_in_order(
            inputs.fixed,
            own,
            self._batch,
            piece=pieces.shape[1],
            group=len(pieces),
            workers=workers,
        )
        parts = []
        with (
            contextlib.closing(loaded) as batches,
            progress_bar("Scoring images", len(starts), "batch") as bar,
        ):
            for batch in batches:
                parts.append(
                    jax.tree.map(lambda rows: rows[:size], on_host(compiled(state, batch)))
                )
                bar.update()
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(surveyed)], *parts)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        return self.devices.local_positions(self.batch_size)

    def _divide(self, batches: int) -> tuple[Inputs, int, np.ndarray]:
        """For this many batches of one view: the inputs, how many workers load them, and this
        host's places in a batch as [pieces, places], with padding at the end."""
        inputs, count, workers, pieces = self.inputs, len(self._places), 0, 1
        if isinstance(inputs, ImageInputs):
            pieces = -(-count // PIECE)
            on_cpu = jax.default_backend() == "cpu"  # There the step has all the cores.
            workers = workers_for(0 if on_cpu else batches * count * VIEW_SECONDS)
            inputs = inputs.for_workers() if workers else inputs
        places = np.append(self._places, np.full(-count % pieces, self.batch_size))
        return inputs, workers, places.reshape(pieces, -1)

    def _batch(self, pieces: list[Views]) -> Batch:
        views = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(self._places)], *pieces)
        roster, rows = self.roster, np.maximum(views.rows, 0)
        fields: dict[str, Any] = {
            "weak": views.weak,
            "strong": views.strong,
            "rows": rows,
            "labels": roster.labels[rows],
            "trusted": roster.trusted[rows],
            "verified": roster.verified[rows],
            "valid": views.readable,
        }
        return self.devices.split(Batch(**fields))
