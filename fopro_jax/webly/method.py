"""What the training loop needs from a method: a state, stages, and a verdict on each image."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from ml_collections import ConfigDict

from fopro_jax.data.roster import Judgement, Roster
from fopro_jax.encoders.base import Variables
from fopro_jax.webly import heads
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.correction import at_label
from fopro_jax.webly.optimizers import create_optimizer
from fopro_jax.webly.sampler import Sampler, Switch
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState


class Survey(Protocol):
    def __call__(
        self,
        measure: Callable[[TrainState, Batch], Any],
        state: TrainState,
        rows: np.ndarray | None = None,
    ) -> tuple[Any, np.ndarray]:
        """Runs `measure` over these rows of the roster, or all, without augmentation.

        `measure` returns a pytree with a row per image.

        Returns:
            That pytree in NumPy arrays with a row for each of `rows`, and which were readable.
        """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A run of steps that share one compiled function.

    Attributes:
        trains: The parts of `state.params` that the optimiser sees.
        optimizer: Starts afresh, unless it is the very object that the previous stage used.
        update: The per-device step, (stage, state, batch, key) -> (state, metrics). Metrics are
            this device's shares, to be summed over devices, and include `loss`.
        strong_view: Whether batches carry a second view.
        prepare: Changes the state once, before the first step.
    """

    name: str
    steps: int
    trains: tuple[str, ...]
    optimizer: optax.GradientTransformation
    update: Callable[["Stage", TrainState, Batch, Array], tuple[TrainState, Metrics]]
    strong_view: bool = False
    prepare: Callable[[TrainState, Survey], TrainState] | None = None


def steps_per_epoch(config: ConfigDict, roster: Roster) -> int:
    """Every method gets the same number, whether or not it sets shots aside."""
    web_steps = -(-int(np.sum(roster.included & ~roster.trusted)) // config.batch_size)
    return max(web_steps, config.min_epoch_steps)


class Method:
    """A classifier on an encoder. A subclass gives it `stages`, and whatever else it needs."""

    shots_have_quota = False

    def __init__(self, config: ConfigDict, backbone: Backbone, roster: Roster) -> None:
        self.config, self.backbone, self.roster = config, backbone, roster
        self.epoch_steps = steps_per_epoch(config, roster)
        self.stage_steps = [round(epochs * self.epoch_steps) for epochs in config.epochs]
        self.total_steps = sum(self.stage_steps)
        self.sampler: Sampler | Switch = self.sampler_of(roster)

    def sampler_of(self, roster: Roster, more_shots: float = 1.0) -> Sampler:
        config = self.config
        return Sampler(
            roster,
            config.batch_size,
            config.shot_share * more_shots if self.shots_have_quota else 0.0,
            config.seed,
            epoch_share=config.epoch_share,
            epoch_steps=self.epoch_steps,
        )

    @classmethod
    def check_size(cls, backbone: Backbone, roster: Roster) -> None:
        """Refuses a run that is too large for the method, before any image is read."""

    def stages(self) -> list[Stage]:
        raise NotImplementedError

    def init(self, key: Array, encoder: Variables) -> TrainState:
        """The state before the first stage, from the variables of the trained blocks."""
        classifier = heads.init_linear(key, self.backbone.width, self.roster.classes)
        if not self.backbone.trains:
            # On fixed features a full-size random start never fades, and costs 5 to 10 points.
            classifier["kernel"] *= 0.05
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            params={"encoder": encoder["params"], "classifier": classifier},
            batch_stats={"encoder": encoder["batch_stats"]},
            opt_state=(),
            memory={},
        )

    def optimizer(self, steps: int, first_step: int = 0) -> optax.GradientTransformation:
        return create_optimizer(self.config.optimizer, self.epoch_steps, steps, first_step)

    def class_weights(self, labels: Array) -> Array:
        return jnp.asarray(self.roster.class_weights)[labels]

    def features(self, state: TrainState, batch: Batch) -> Array:
        """[B, D], as at test time."""
        view = self.backbone.plain_view(batch)
        return self.backbone.infer(state.params["encoder"], state.batch_stats["encoder"], view)

    def readout(self, state: TrainState) -> Params:
        """What `heads.linear` needs to turn features into logits."""
        return state.params["classifier"]

    def judge(self, state: TrainState, survey: Survey) -> Judgement:
        """A method that corrects no label keeps them all, and scores them by its classifier."""

        def measure(state: TrainState, batch: Batch) -> tuple[Array, Array]:
            logits = heads.linear(self.readout(state), self.features(state, batch))
            return at_label(jax.nn.softmax(logits), batch.labels), jnp.argmax(logits, axis=-1)

        (scores, likeliest), readable = survey(measure, state)
        return Judgement(self.roster.labels, scores, likeliest, np.zeros_like(readable), readable)
