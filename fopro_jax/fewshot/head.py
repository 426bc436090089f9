"""The one-layer classifier that AFR and its baselines train in each episode.

`settings` is the `head` section of the few-shot config.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from fopro_jax.fewshot.geometry import cosine

Params = TypeVar("Params")


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Stands for a weight that `initialise` draws within 1 / sqrt(fan_in), as PyTorch does."""

    shape: tuple[int, ...]
    fan_in: int


class Linear(NamedTuple):
    kernel: Any  # [inputs, outputs]
    bias: Any  # [outputs]

    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.kernel + self.bias


def linear(inputs: int, outputs: int) -> Linear:
    return Linear(Uniform((inputs, outputs), inputs), Uniform((outputs,), inputs))


def initialise(key: jax.Array, template: Params) -> Params:
    """Draws every `Uniform` in a tree. One call of the generator compiles seconds sooner."""
    leaves, tree = jax.tree.flatten(template)
    ends = list(itertools.accumulate(math.prod(leaf.shape) for leaf in leaves))
    parts = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1), ends[:-1])
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(tree, [p.reshape(w.shape) / w.fan_in**0.5 for p, w in pairs])


def logits(head: Linear, features: jax.Array, settings: ConfigDict) -> jax.Array:
    """[n, d] to [n, ways]."""
    if settings.kind == "cosine":
        return settings.scale * cosine(features, head.kernel.T)
    return head(features)


def flatten_classes(members: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[ways, m, d] to features [ways * m, d] and one-hot labels [ways * m, ways]."""
    ways, count, d = members.shape
    return members.reshape(-1, d), jnp.repeat(jnp.eye(ways), count, axis=0)


def cross_entropy(scores: jax.Array, targets: jax.Array) -> jax.Array:
    """Eq 10, for logits and label distributions [n, ways]."""
    return -jnp.sum(targets * jax.nn.log_softmax(scores)) / len(targets)


def minimise(
    loss: Callable[[Params, jax.Array], jax.Array],
    params: Params,
    *,
    steps: int,
    learning_rate: float,
    weight_decay: float | jax.Array,
) -> Params:
    """Adam on `loss(params, step)`. Weight decay joins the gradient, as in `torch.optim.Adam`."""
    optimizer = optax.chain(optax.add_decayed_weights(weight_decay), optax.adam(learning_rate))

    def update(step: jax.Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, step), state, params)
        return optax.apply_updates(params, updates), state

    return jax.lax.fori_loop(0, steps, update, (params, optimizer.init(params)))[0]
