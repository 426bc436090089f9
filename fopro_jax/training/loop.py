"""The training loop. It knows no method: a method gives it a state, stages and steps."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fopro_jax.cpu import UNOPTIMISED, supported
from fopro_jax.encoders.base import Variables
from fopro_jax.errors import FoproError
from fopro_jax.interrupts import StopRequest, deferred_stop
from fopro_jax.precision import products
from fopro_jax.progress import progress_bar
from fopro_jax.training.checkpoints import Checkpoints, History
from fopro_jax.training.devices import on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.hosts import any_host
from fopro_jax.webly.method import Method, Stage
from fopro_jax.webly.state import Metrics, Params, TrainState

logger = logging.getLogger(__name__)


def _jit_once(function: Any) -> Any:
    return jax.jit(function, compiler_options=supported(UNOPTIMISED))


class Trained(NamedTuple):
    state: TrainState  # On the devices.
    metrics: dict[str, Any]  # `history` has each logged window's means, `step` and `stage`.


def fit(
    method: Method,
    encoder: Variables,
    feed: Feed,
    workdir: Path,
    heads: Params | None = None,
    frozen: str | None = None,
) -> Trained:
    """Runs the method's stages, from the last checkpoint in `workdir` if there is one.

    `heads` are a warm start's. `frozen` names the frozen blocks' weights.
    """
    stages = method.stages()
    stops = list(itertools.accumulate(stage.steps for stage in stages))
    init = functools.partial(method.init, jax.random.PRNGKey(method.config.seed))

    def shapes_at(step: int) -> TrainState:
        stage = next(stage for stage, stop in zip(stages, stops, strict=True) if step <= stop)
        return jax.eval_shape(lambda encoder: start_optimizer(stage, init(encoder)), encoder)

    with (
        products(method.config.precision),
        contextlib.closing(Checkpoints(workdir / "checkpoints", frozen)) as checkpoints,
        _event_writer(workdir / "logs") as writer,
    ):
        state, history = checkpoints.restore(shapes_at) or (_jit_once(init)(encoder), [])
        first_step = int(state.step)
        if first_step:
            logger.info("Resuming from step %d of %d.", first_step, stops[-1])
        elif heads is not None:
            state = state.replace(params=inherit(state.params, heads))
        loop = _Loop(method, feed, checkpoints, writer, history)
        state, optimizer = feed.devices.replicate(state), None
        for stage, stop in zip(stages, stops, strict=True):
            start = stop - stage.steps
            # A checkpoint is taken after a step, and so before any stage that starts there.
            if start >= first_step:
                if stage.prepare:
                    state = stage.prepare(state, feed.survey)
                state = on_host(state)
                if stage.optimizer is not optimizer:
                    state = _jit_once(functools.partial(start_optimizer, stage))(state)
                state = feed.devices.replicate(state)
            optimizer = stage.optimizer
            if stop > max(start, first_step):
                state = loop.run(stage, state, max(start, first_step), stop)
    counts = {"steps": stops[-1], "resumed_from_step": first_step, "devices": feed.devices.count}
    return Trained(state, counts | {"history": history})


def start_optimizer(stage: Stage, state: TrainState) -> TrainState:
    trained = {name: state.params[name] for name in stage.trains}
    return state.replace(opt_state=stage.optimizer.init(trained))


def _event_writer(folder: Path) -> contextlib.AbstractContextManager[Any]:
    """None on all hosts but the first."""
    from tensorboard.summary import Writer  # A run that trains nothing need not wait for it.

    if jax.process_index():
        return contextlib.nullcontext()
    return contextlib.closing(Writer(str(folder)))


@dataclasses.dataclass
class _Loop:
    method: Method
    feed: Feed
    checkpoints: Checkpoints
    writer: Any  # TensorBoard's, or None.
    history: History
    saved_at: float = dataclasses.field(default_factory=time.monotonic)

    def run(self, stage: Stage, state: TrainState, start: int, stop: int) -> TrainState:
        config, devices = self.method.config, self.feed.devices
        train_step = devices.compile_step(stage)
        key = devices.replicate(jax.random.fold_in(jax.random.PRNGKey(config.seed), 1))
        window: list[Metrics] = []
        with (
            deferred_stop() as request,
            self.feed.batches(start, stop, stage.strong_view) as batches,
            progress_bar(stage.name, stage.steps, "step", stage.steps - stop + start) as bar,
        ):
            for step, batch in enumerate(batches, start + 1):
                state, metrics = train_step(state, batch, key)
                # Waiting for the step before keeps the device busy and the bar truthful.
                jax.block_until_ready(window[-1:])
                window.append(metrics)
                bar.update()
                is_logged = step % config.log_steps == 0 or step == stop
                must_stop, is_due = self._decide(request, is_logged)
                must_save = must_stop or is_due or step == stop
                if is_logged or must_save:
                    bar.set_postfix(loss=self._log(stage, step, window), refresh=False)
                    window = []
                if must_save:
                    self._save(stage, state)
                if must_stop:
                    raise KeyboardInterrupt(
                        f"Stopped at step {step}. The same command goes on from there."
                    )
            # A signal during the stage's last save must stop every host, not one.
            (request.is_set,) = any_host([request.is_set])
        return state

    def _decide(self, request: StopRequest, is_logged: bool) -> list[bool]:
        """Whether to stop, and whether a checkpoint is due. Hosts confer only when they log."""
        if jax.process_count() > 1 and not is_logged:
            return [False, False]
        is_due = time.monotonic() - self.saved_at >= self.method.config.checkpoint_seconds
        return any_host([request.is_set, is_due])

    def _log(self, stage: Stage, step: int, window: list[Metrics]) -> float:
        fetched = jax.device_get(window)
        means = {name: float(np.mean([one[name] for one in fetched])) for name in fetched[0]}
        if not np.isfinite(means["loss"]):
            raise _diverged(stage, step)
        if self.writer:
            for name, value in means.items():
                self.writer.add_scalar(name, value, step)
        self.history.append({"step": step, "stage": stage.name, **means})
        return means["loss"]

    def _save(self, stage: Stage, state: TrainState) -> None:
        state = on_host(state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise _diverged(stage, int(state.step))
        self.checkpoints.save(state, list(self.history))
        self.saved_at = time.monotonic()


def _diverged(stage: Stage, step: int) -> FoproError:
    return FoproError(
        f"The loss or the weights became NaN or infinite by step {step}, in the {stage.name} "
        "stage. No checkpoint holds them. Lower the rate (--config.optimizer.learning_rate), and "
        "start again with --overwrite."
    )


def inherit(fresh: Params, heads: Params) -> Params:
    """`fresh`, with each part that `heads` has in the same shapes taken from there."""

    def shapes(part: Params) -> Params:
        return jax.tree.map(np.shape, part)

    taken = [name for name in heads if name in fresh and shapes(heads[name]) == shapes(fresh[name])]
    logger.info("Warm start: %s. The rest is new.", ", ".join(["encoder", *taken]))
    return fresh | {name: heads[name] for name in taken}
