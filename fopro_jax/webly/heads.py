"""The small networks on top of the encoder.

Shapes: B images, C classes, D feature channels, E embedding channels.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fopro_jax.webly.state import Params

_KAIMING = nn.initializers.he_uniform()
_TORCH_LINEAR = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Perceptron(nn.Module):
    """Dense layers with a ReLU between them. Widths of 0 are left out."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, width in enumerate(filter(None, self.widths)):
            x = nn.Dense(width, kernel_init=_TORCH_LINEAR)(nn.relu(x) if index else x)
        return x


def init_linear(key: Array, inputs: int, classes: int) -> Params:
    return {"kernel": _KAIMING(key, (inputs, classes))}


def linear(params: Params, x: Array) -> Array:
    """The classifier and the auxiliary classifier. [B, D] -> [B, C]."""
    return x @ params["kernel"] + params.get("bias", 0.0)


def init_relation(key: Array, width: int) -> Params:
    hidden_key, output_key = jax.random.split(key)
    embedding, prototype = jnp.split(_KAIMING(hidden_key, (2 * width, width)), 2)
    output = _KAIMING(output_key, (width, 1))[:, 0]
    return {"embedding": embedding, "prototype": prototype, "output": output}


def relation(params: Params, embeddings: Array, prototypes: Array) -> Array:
    """A two-layer network's score for each pair [z, c]. [B, E], [C, E] -> [B, C].

    The first layer is split into its z half and its c half, so no pair is ever concatenated.
    """
    from_images = embeddings @ params["embedding"]
    from_classes = prototypes @ params["prototype"]
    score = pair_scores_by_row if jax.default_backend() == "cpu" else pair_scores
    return score(from_images, from_classes, params["output"])


def pair_scores(left: Array, right: Array, output: Array) -> Array:
    """output . relu(l + r) for each pair of rows. [B, H], [C, H], [H] -> [B, C]."""
    return jnp.sum(nn.relu(left[:, None] + right) * output, axis=-1)


@jax.custom_vjp
def pair_scores_by_row(left: Array, right: Array, output: Array) -> Array:
    """`pair_scores` for a CPU, where XLA would write all of [B, C, H] to memory several times."""
    columns = right.T
    return jax.lax.map(lambda row: output @ nn.relu(row[:, None] + columns), left)


def _pair_scores_backward(inputs: tuple[Array, ...], upstream: Array) -> tuple[Array, ...]:
    left, right, output = inputs

    def sum_where_active(own: Array, others: Array, weights: Array) -> Array:
        def add(total: Array, other: tuple[Array, Array]) -> tuple[Array, None]:
            row, weight = other
            return total + jnp.where(own > -row, weight[:, None], 0), None

        return jax.lax.scan(add, jnp.zeros_like(own), (others, weights))[0]

    to_left = sum_where_active(left, right, upstream.T)
    to_right = sum_where_active(right, left, upstream)
    # An active unit equals l + r, so the same two sums give the output layer's gradient.
    to_output = jnp.sum(left * to_left, axis=0) + jnp.sum(right * to_right, axis=0)
    return to_left * output, to_right * output, to_output


pair_scores_by_row.defvjp(
    lambda *inputs: (pair_scores_by_row(*inputs), inputs), _pair_scores_backward
)
