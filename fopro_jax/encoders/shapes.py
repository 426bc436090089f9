"""The shapes of an encoder's variables and output. Tracing takes a second, so they are cached."""

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util

from fopro_jax.cache import ENCODING, code_digest
from fopro_jax.encoders.base import Encoder
from fopro_jax.formats.value_cache import remember


class Shapes(NamedTuple):
    variables: dict[tuple[str, ...], tuple[int, ...]]
    output: tuple[int, ...]  # For one input.


@functools.cache
def shapes_of(encoder: Encoder, size: int, stop: int | None = None) -> Shapes:
    """Of the blocks before `stop`, or of all."""
    stop = encoder.num_blocks if stop is None else stop
    key = f"{encoder} {size} {stop}".encode()
    # The digest does not cover the code of an encoder that a user adds.
    is_ours = type(encoder).__module__.startswith(f"{__package__}.")
    trace = functools.partial(_traced, encoder, size, stop)
    known = remember(f"shapes {code_digest(*ENCODING)}", key, trace) if is_ours else trace()
    variables, output = json.loads(known)
    return Shapes({tuple(path): tuple(shape) for path, shape in variables}, tuple(output))


def _traced(encoder: Encoder, size: int, stop: int) -> bytes:
    inputs = jax.ShapeDtypeStruct((1, *encoder.input_shape(size)), jnp.float32)
    init = functools.partial(encoder.init_with_output, stop=stop)
    output, tree = jax.eval_shape(lambda x: init(jax.random.key(0), x), inputs)
    variables = [(path, like.shape) for path, like in traverse_util.flatten_dict(tree).items()]
    return json.dumps([variables, output.shape[1:]]).encode()
