"""The shapes of an encoder's variables and output."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util

from fopro_jax.encoders.base import Encoder


class Shapes(NamedTuple):
    variables: dict[tuple[str, ...], tuple[int, ...]]
    output: tuple[int, ...]  # For one input.


@functools.cache
def shapes_of(encoder: Encoder, size: int, stop: int | None) -> Shapes:
    """Of the blocks before `stop`, or of all."""
    inputs = jax.ShapeDtypeStruct((1, *encoder.input_shape(size)), jnp.float32)
    init = functools.partial(encoder.init_with_output, stop=stop)
    output, tree = jax.eval_shape(lambda x: init(jax.random.key(0), x), inputs)
    variables = {path: like.shape for path, like in traverse_util.flatten_dict(tree).items()}
    return Shapes(variables, output.shape[1:])
