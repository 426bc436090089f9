"""Grain pipelines that bring batches to the devices. Each host reads its own part of a batch."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import grain
import jax
import numpy as np

from fopro_jax.cpu import usable_cores
from fopro_jax.data.roster import Roster
from fopro_jax.progress import progress_bar
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.inputs import PADDING, Inputs, Views
from fopro_jax.webly.sampler import Sampler
from fopro_jax.webly.state import Batch, TrainState


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed:
    """An element of a pipeline is a whole batch: Grain's cost per element would exceed a step."""

    inputs: Inputs
    roster: Roster
    sampler: Sampler
    devices: Devices
    batch_size: int
    seed: int

    def batches(
        self, start: int, stop: int, strong: bool, weak: bool = True
    ) -> contextlib.closing[Any]:
        """The batches of these steps, on the devices. Each depends on its step and the seed."""

        def load_labels(step: int) -> Batch:
            rows = self._local(self.sampler.rows(step))
            return self._batch(rows, Views(np.zeros(len(rows), np.uint8), None, rows != PADDING))

        def load(step: int) -> Batch:
            rows = self._local(self.sampler.rows(step))
            seeds = np.random.default_rng([self.seed, 2, step]).integers(
                2**62, size=self.batch_size
            )
            return self._batch(rows, self.inputs.random(rows, self._local(seeds), strong))

        if not weak:  # There is nothing to read, and threads would cost more than the batches.
            return contextlib.closing(
                self.devices.split(load_labels(step)) for step in range(start, stop)
            )
        return self._prefetch(grain.MapDataset.range(start, stop).map(load))

    def survey(
        self,
        measure: Callable[[TrainState, Batch], Any],
        state: TrainState,
        rows: np.ndarray | None = None,
        view: int = 0,
    ) -> tuple[Any, np.ndarray]:
        """See `method.Survey`. Every host gets every row's result."""
        surveyed = (
            np.arange(len(self.roster), dtype=np.int32) if rows is None else rows.astype(np.int32)
        )
        size, compiled = self.batch_size, self.devices.compile_measure(measure)
        state = self.devices.replicate(state)

        def load(start: int) -> Batch:
            rows = self._local(surveyed[start : start + size])
            return self._batch(rows, self.inputs.fixed(rows, view))

        parts = []
        starts = grain.MapDataset.range(0, max(len(surveyed), 1), size)
        with (
            self._prefetch(starts.map(load)) as batches,
            progress_bar("surveying", len(starts), "batch") as bar,
        ):
            for batch in batches:
                parts.append(
                    jax.tree.map(lambda rows: rows[:size], on_host(compiled(state, batch)))
                )
                bar.update()
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(surveyed)], *parts)

    def _local(self, values: np.ndarray) -> np.ndarray:
        """This host's part of a global batch's values, padded."""
        padded = np.append(values, np.full(1, PADDING, values.dtype))
        return padded[np.minimum(self.devices.local_positions(self.batch_size), len(values))]

    def _batch(self, rows: np.ndarray, views: Views) -> Batch:
        roster, rows = self.roster, np.maximum(rows, 0)
        fields: dict[str, Any] = {
            "weak": views.weak,
            "strong": views.strong,
            "rows": rows,
            "labels": roster.labels[rows],
            "trusted": roster.trusted[rows],
            "verified": roster.verified[rows],
            "valid": views.readable,
        }
        return Batch(**fields)

    def _prefetch(self, batches: grain.MapDataset) -> contextlib.closing[Any]:
        threads = usable_cores(32)
        loaded = batches.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads))
        on_devices = grain.experimental.ThreadPrefetchIterDataset(
            loaded.map(self.devices.split), prefetch_buffer_size=2
        )
        return contextlib.closing(iter(on_devices))
