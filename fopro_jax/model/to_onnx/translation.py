"""Translates a JAX function to ONNX, by walking its jaxpr."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import Literal
from onnx import helper

from fopro_jax.errors import FoproError
from fopro_jax.model.to_onnx.fused import FUSED
from fopro_jax.model.to_onnx.graph import Graph, Value, is_fixed
from fopro_jax.model.to_onnx.rules import RULES, Equation

# The first with 4-bit tensors. ONNX Runtime reads them from 1.20 on.
_OPSET, _IR_VERSION = 21, 10
# Primitives that only call another jaxpr, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def translate(function: Callable[..., dict[str, Any]], **inputs: Any) -> onnx.ModelProto:
    """The ONNX model of a function that returns arrays by name. What it closes over is stored.

    Args:
        inputs: A `jax.ShapeDtypeStruct` for each argument, in order. Shapes may be symbolic.
    """
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    graph = Graph(inputs)
    results = _call(graph, traced, list(inputs))
    for name, result in zip(sorted(outputs), results, strict=True):  # JAX sorts a dict's keys.
        graph.output(name, result, outputs[name])
    return helper.make_model(
        graph.proto,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fopro_jax",
    )


def _call(graph: Graph, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = traced.jaxpr
    given = [*map(np.asarray, traced.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Value:
        if isinstance(variable, Literal):
            return np.array(variable.val, variable.aval.dtype)  # type: ignore[attr-defined]
        return values[variable]

    for eqn in jaxpr.eqns:
        results = _apply(graph, eqn, list(map(read, eqn.invars)))
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, eqn: Equation, operands: list[Value]) -> list[Value]:
    name = eqn.primitive.name
    rule = FUSED.get(eqn.params["name"]) if name == "jit" else RULES.get(name)
    if name in _CALLS and not rule:
        return _call(graph, eqn.params[_CALLS[name]], operands)
    if name == "dot_general" and any(0 in variable.aval.shape for variable in eqn.invars):
        like = eqn.outvars[0].aval  # Runtimes differ on a product with an empty matrix.
        return [graph.add("Expand", np.zeros((), like.dtype), graph.shape(like.shape))]
    if _is_constant(eqn, operands):
        return list(map(np.asarray, jax.tree.leaves(eqn.primitive.bind(*operands, **eqn.params))))
    try:
        if not rule:
            raise NotImplementedError("it")
        results = rule(graph, eqn, *operands)
    except NotImplementedError as error:
        raise FoproError(
            f"This model uses JAX's `{name}`, and the ONNX export has no rule for {error}. Write "
            "that step with other operations, or export to a .jax file."
        ) from error
    results = results if isinstance(results, list) else [results]
    for result, variable in zip(results, eqn.outvars, strict=True):
        graph.describe(result, variable.aval)
    return results


def _is_constant(eqn: Equation, operands: list[Value]) -> bool:
    """Whether to compute it now. A large broadcast is left to the runtime, to keep files small."""
    shapes = [variable.aval.shape for variable in eqn.outvars]
    if eqn.primitive.name == "dim_as_value" or not all(map(is_fixed, shapes)):
        return False
    arrays = [x for x in operands if isinstance(x, np.ndarray)]
    is_spread = eqn.primitive.name in ("broadcast_in_dim", "iota")
    is_large = is_spread and math.prod(shapes[0]) > max([4096, *(x.size for x in arrays)])
    return len(arrays) == len(operands) and not is_large
