"""The ONNX operator for each jitted function that has one. Rules are as in `rules`."""

from typing import Any

import numpy as np

from fopro_jax.encoders import operators
from fopro_jax.model import traceable
from fopro_jax.model.to_onnx.graph import Graph, Value
from fopro_jax.model.to_onnx.rules import Equation, Rule


def _single(operator: str, **attributes: object) -> Rule:
    return lambda graph, eqn, *operands: graph.add(operator, *operands, **attributes)


def _average_pool(graph: Graph, eqn: Equation, x: Value) -> Value:
    pooled = graph.add("GlobalAveragePool", graph.transpose(x, (0, 3, 1, 2)))
    return graph.transpose(pooled, (0, 2, 3, 1))


def _resize(graph: Graph, eqn: Equation, x: Value) -> Value:
    """Runtimes resize by a filter's few taps, where JAX builds a dense matrix."""
    sizes = graph.shape([eqn.outvars[0].aval.shape[axis] for axis in (0, 3, 1, 2)])
    unused, x = np.zeros(0, np.float32), graph.transpose(x, (0, 3, 1, 2))
    y = graph.add("Resize", x, unused, unused, sizes, mode="linear", antialias=1, exclude_outside=1)
    return graph.transpose(y, (0, 2, 3, 1))


_BY_FUNCTION: dict[Any, Rule] = {
    operators.layer_norm: _single("LayerNormalization", epsilon=operators.NORM_EPSILON),
    operators.last_softmax: _single("Softmax"),
    operators.exact_gelu: _single("Gelu"),
    operators.tanh_gelu: _single("Gelu", approximate="tanh"),
    operators.hard_gate: _single("HardSigmoid", alpha=1 / 6),
    operators.average_pool: _average_pool,
    traceable.squeeze_bilinearly: _resize,
}
FUSED = {function.__name__: rule for function, rule in _BY_FUNCTION.items()}
