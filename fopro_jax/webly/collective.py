"""How a per-device step sees the global batch. Every step runs under the axis `AXIS`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fopro_jax.webly.state import Params, TrainState

AXIS = "batch"
Tree = TypeVar("Tree")


def positions(local_size: int) -> Array:
    """Where this device's images stand in the global batch."""
    return jax.lax.axis_index(AXIS) * local_size + jnp.arange(local_size)


def gather(tree: Tree) -> Tree:
    """The rows of all devices, in order."""
    return jax.lax.all_gather(tree, AXIS, tiled=True)


def mean_share(values: Array, weights: Array) -> Array:
    """This device's share of a weighted mean over the global batch. [B], [B] -> [].

    The shares sum to the mean, or to 0 if all weights are 0. A weight may be a mask.
    """
    weights = jax.lax.stop_gradient(weights.astype(jnp.float32))
    total = jax.lax.psum(jnp.sum(weights), AXIS)
    return jnp.sum(jnp.where(weights > 0, values * weights, 0.0)) / jnp.maximum(total, 1e-12)


def descend(
    state: TrainState,
    optimizer: optax.GradientTransformation,
    trains: tuple[str, ...],
    loss_share: Callable[[Params], tuple[Array, Any]],
) -> tuple[TrainState, Any]:
    """One optimiser step on the parts named in `trains`.

    `loss_share` takes all the parameters, and returns this device's share of the loss and
    anything else, which is passed on.
    """
    trained = {name: state.params[name] for name in trains}
    grads, extra = jax.grad(lambda part: loss_share(state.params | part), has_aux=True)(trained)
    if jax.lax.axis_size(AXIS) > 1:  # A lone CPU would still copy every gradient.
        grads = jax.lax.psum(grads, AXIS)
    updates, opt_state = optimizer.update(grads, state.opt_state, trained)
    params = state.params | optax.apply_updates(trained, updates)
    return state.replace(step=state.step + 1, params=params, opt_state=opt_state), extra
