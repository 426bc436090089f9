"""The ONNX operators for each JAX primitive.

A rule takes the graph, the jaxpr's equation and the equation's operands. It returns the result,
or a list of them. It raises NotImplementedError for a use of its primitive that it cannot express.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fopro_jax.model.to_onnx.graph import Dimension, Graph, Value, integers

Equation = Any
Rule = Callable[..., Value | list[Value]]


def _shape(variable: Any) -> tuple[Dimension, ...]:
    return variable.aval.shape


def _scalar(eqn: Equation, value: float) -> np.ndarray:
    return np.array(value, eqn.invars[0].aval.dtype)


def _require(condition: bool, lack: str) -> None:
    if not condition:
        raise NotImplementedError(lack)


def elementwise(operator: str, graph: Graph, eqn: Equation, *operands: Value) -> Value:
    """Constants lose their leading axes of length 1, so that runtimes know them for biases."""

    def trimmed(x: np.ndarray) -> np.ndarray:
        return x.reshape(tuple(itertools.dropwhile(lambda length: length == 1, x.shape)))

    ranks = [
        len(_shape(v)) for v, x in zip(eqn.invars, operands, strict=True) if isinstance(x, str)
    ]
    if len(_shape(eqn.outvars[0])) in ranks:
        operands = tuple(x if isinstance(x, str) else trimmed(x) for x in operands)
    return graph.add(operator, *operands)


def logical(operator: str, graph: Graph, eqn: Equation, *operands: Value) -> Value:
    is_bool = eqn.outvars[0].aval.dtype == bool
    return graph.add(operator if is_bool else f"Bitwise{operator}", *operands)


def subtract(graph: Graph, eqn: Equation, x: Value, y: Value) -> Value:
    """Runtimes fold an added constant into a convolution, but not a subtracted one."""
    if isinstance(y, np.ndarray) and y.dtype.kind == "f":
        return elementwise("Add", graph, eqn, x, np.asarray(-y))
    return elementwise("Sub", graph, eqn, x, y)


def extreme(is_max: bool, graph: Graph, eqn: Equation, x: Value, y: Value) -> Value:
    """Without Max and Min, which WebGPU lacks."""
    if eqn.primitive.name == "max" and _shape(eqn.invars[0]) == _shape(eqn.invars[1]):
        return graph.maximum(x, y)
    x, y = (y, x) if isinstance(x, np.ndarray) else (x, y)
    if not (isinstance(y, np.ndarray) and y.shape == () and y.dtype.kind == "f"):
        return graph.add("Where", graph.add("Greater" if is_max else "Less", x, y), x, y)
    if is_max and y == 0:
        return graph.add("Relu", x)
    return graph.add("Clip", x, y) if is_max else graph.add("Clip", x, "", y)


def clamp(graph: Graph, eqn: Equation, low: Value, x: Value, high: Value) -> Value:
    return extreme(False, graph, eqn, extreme(True, graph, eqn, x, low), high)


def select(graph: Graph, eqn: Equation, condition: Value, *cases: Value) -> Value:
    _require(eqn.invars[0].aval.dtype == bool, "a choice by an integer")
    return graph.add("Where", condition, *reversed(cases))


def convert(graph: Graph, eqn: Equation, x: Value, place: int = 0) -> Value:
    """The operand at this place, in the type of the result."""
    dtype = eqn.outvars[0].aval.dtype
    return x if eqn.invars[place].aval.dtype == dtype else graph.cast(x, dtype)


def reduction(operator: str, graph: Graph, eqn: Equation, x: Value) -> Value:
    return graph.add(operator, x, integers(eqn.params["axes"]), keepdims=0, noop_with_empty_axes=1)


def boolean_reduction(operator: str, graph: Graph, eqn: Equation, x: Value) -> Value:
    _require(eqn.invars[0].aval.dtype == bool, "a reduction of bits")
    return graph.cast(reduction(operator, graph, eqn, graph.cast(x, np.int32)), bool)


def index_reduction(operator: str, graph: Graph, eqn: Equation, x: Value) -> Value:
    index = graph.add(operator, x, axis=eqn.params["axes"][0], keepdims=0)
    return graph.cast(index, eqn.params["index_dtype"])


def reshape(graph: Graph, eqn: Equation, x: Value) -> Value:
    return graph.reshape(x, _shape(eqn.invars[0]), _shape(eqn.outvars[0]))


def reordered_reshape(graph: Graph, eqn: Equation, x: Value) -> Value:
    _require(eqn.params["dimensions"] is None, "a reshape that also transposes")
    return reshape(graph, eqn, x)


def broadcast(graph: Graph, eqn: Equation, x: Value) -> Value:
    old, new = _shape(eqn.invars[0]), _shape(eqn.outvars[0])
    lengths = dict(zip(eqn.params["broadcast_dimensions"], old, strict=True))
    aligned = tuple(lengths.get(axis, 1) for axis in range(len(new)))
    x = graph.reshape(x, old, aligned)
    return x if aligned == new else graph.add("Expand", x, graph.shape(new))


def _length(graph: Graph, length: Dimension) -> Value:
    """int64[]."""
    return graph.reshape(graph.shape([length]), (1,), ())


def iota(graph: Graph, eqn: Equation) -> Value:
    shape, axis = eqn.params["shape"], eqn.params["dimension"]
    counted = graph.add("Range", integers(0), _length(graph, shape[axis]), integers(1))
    column = [shape[axis], *[1] * (len(shape) - axis - 1)]
    steps = graph.reshape(graph.cast(counted, eqn.params["dtype"]), column[:1], column)
    return steps if len(shape) == 1 else graph.add("Expand", steps, graph.shape(shape))


def _sliced(graph: Graph, x: Value, *starts_ends_axes_steps: Sequence[Dimension]) -> Value:
    return graph.add("Slice", x, *map(graph.shape, starts_ends_axes_steps))


def slice_(graph: Graph, eqn: Equation, x: Value) -> Value:
    starts, ends = eqn.params["start_indices"], eqn.params["limit_indices"]
    steps = eqn.params["strides"] or [1] * len(starts)
    return _sliced(graph, x, starts, ends, range(len(starts)), steps)


def dynamic_slice(graph: Graph, eqn: Equation, x: Value, *starts: Value) -> Value:
    """Indexing comes to this where a shape is symbolic. JAX moves the slice to fit."""
    sizes = eqn.params["slice_sizes"]
    room = [length - size for length, size in zip(_shape(eqn.invars[0]), sizes, strict=True)]
    parts = (graph.cast(graph.reshape(start, (), (1,)), np.int64) for start in starts)
    first = graph.maximum(graph.add("Concat", *parts, axis=0), integers([0] * len(sizes)))
    first = graph.minimum(first, graph.shape(room))
    return graph.add("Slice", x, first, graph.add("Add", first, graph.shape(sizes)))


def split(graph: Graph, eqn: Equation, x: Value) -> list[Value]:
    bounds = itertools.pairwise(itertools.accumulate(eqn.params["sizes"], initial=0))
    return [_sliced(graph, x, [start], [end], [eqn.params["axis"]]) for start, end in bounds]


def reverse(graph: Graph, eqn: Equation, x: Value) -> Value:
    count = len(axes := eqn.params["dimensions"])
    return _sliced(graph, x, [-1] * count, [np.iinfo(np.int64).min] * count, axes, [-1] * count)


def stack(graph: Graph, eqn: Equation, *parts: Value) -> Value:
    axis = eqn.params["axis"]
    slabs = (graph.add("Unsqueeze", part, integers([axis])) for part in parts)
    return graph.add("Concat", *slabs, axis=axis)


def unstack(graph: Graph, eqn: Equation, x: Value) -> list[Value]:
    places = range(len(eqn.outvars))
    return [graph.add("Gather", x, integers(place), axis=eqn.params["axis"]) for place in places]


def pad(graph: Graph, eqn: Equation, x: Value, value: Value) -> Value:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    _require(not any(between), "padding between elements")
    return graph.add("Pad", x, graph.shape(before + after), value)


def gather(graph: Graph, eqn: Equation, x: Value, indices: Value) -> Value:
    """`x[:, indices]` along any one axis, or plain slices from one corner."""
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    shape, (*places, count) = _shape(eqn.invars[0]), _shape(eqn.invars[1])
    axes = numbers.start_index_map
    _require(not numbers.operand_batching_dims, "a gather with a batch")
    if not places:
        starts = graph.cast(indices, np.int64)
        ends = graph.add("Add", starts, graph.shape([sizes[axis] for axis in axes]))
        x = graph.add("Slice", x, starts, ends, integers(axes))
        x = _sliced(graph, x, [0] * len(sizes), sizes)
        return graph.reshape(x, sizes, _shape(eqn.outvars[0]))
    axis, rank = axes[0], len(_shape(eqn.outvars[0]))
    _require(
        numbers.collapsed_slice_dims == axes == (axis,)
        and sizes == (*shape[:axis], 1, *shape[axis + 1 :])
        and numbers.offset_dims == (*range(axis), *range(axis + len(places), rank)),
        "a gather along several axes",
    )
    return graph.add("Gather", x, graph.reshape(indices, (*places, count), places), axis=axis)


def dot_general(graph: Graph, eqn: Equation, x: Value, y: Value) -> Value:
    """One MatMul, [*batch, M, K] @ [*batch, K, N], which every runtime has a fast kernel for."""
    (x_summed, y_summed), (x_batch, y_batch) = eqn.params["dimension_numbers"]
    x_shape, y_shape = map(_shape, eqn.invars)
    x_free = [axis for axis in range(len(x_shape)) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(len(y_shape)) if axis not in (*y_summed, *y_batch)]
    batch = [[axis] for axis in x_batch]
    # With no batch, MatMul takes any number of leading axes as they are.
    rows = [x_free] if batch or not x_free else [[axis] for axis in x_free]

    def grouped(z: Value, shape: Sequence[Dimension], groups: list[Any]) -> tuple[Value, list[Any]]:
        order = [axis for group in groups for axis in group]
        lengths = [math.prod(shape[axis] for axis in group) for group in groups]
        return graph.reshape(graph.transpose(z, order), [shape[k] for k in order], lengths), lengths

    x, left = grouped(x, x_shape, [*batch, *rows, x_summed])
    y, right = grouped(y, y_shape, [*([axis] for axis in y_batch), y_summed, y_free])
    product = graph.add("MatMul", convert(graph, eqn, x), convert(graph, eqn, y, 1))
    return graph.reshape(product, [*left[:-1], right[-1]], _shape(eqn.outvars[0]))


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in padding]


def convolution(graph: Graph, eqn: Equation, x: Value, kernel: Value) -> Value:
    """ONNX puts channels first. Runtimes cancel the transposes between layers."""
    params = eqn.params
    is_plain = set(params["lhs_dilation"]) == {1} and params["batch_group_count"] == 1
    _require(is_plain, "a transposed convolution")
    x_order, kernel_order, output_order = params["dimension_numbers"]
    y = graph.add(
        "Conv",
        graph.transpose(x, x_order),
        graph.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(y, np.argsort(output_order).tolist())


def pool(operator: str, graph: Graph, eqn: Equation, x: Value, **attributes: int) -> Value:
    """Over the rows and columns of [B, H, W, C]."""
    window, strides, padding = (
        eqn.params[key] for key in ("window_dimensions", "window_strides", "padding")
    )
    _require(
        len(window) == 4
        and {*window[::3], *strides[::3]} == {1}
        and {*eqn.params["base_dilation"], *eqn.params["window_dilation"]} == {1}
        and not np.any(padding[::3]),
        "a window over other axes than an image's rows and columns",
    )
    attributes_of_window = {"kernel_shape": window[1:3], "strides": strides[1:3]}
    x = graph.transpose(x, (0, 3, 1, 2))
    y = graph.add(operator, x, pads=_pads(padding[1:3]), **attributes_of_window, **attributes)
    return graph.transpose(y, (0, 2, 3, 1))


def sum_pool(graph: Graph, eqn: Equation, x: Value) -> Value:
    mean = pool("AveragePool", graph, eqn, x, count_include_pad=1)
    return graph.add("Mul", mean, _scalar(eqn, math.prod(eqn.params["window_dimensions"])))


_ELEMENTWISE = {
    **{name: name.title() for name in ("abs", "add", "ceil", "cos", "div", "erf", "exp", "floor")},
    **{name: name.title() for name in ("log", "mul", "neg", "pow", "sign", "sin", "sqrt")},
    "tanh": "Tanh",
    "round": "Round",  # To the even neighbour, as jnp.round.
    "logistic": "Sigmoid",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "lt": "Less",
}

RULES: dict[str, Rule] = {
    **{name: partial(elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: partial(logical, name.title()) for name in ("and", "not", "or", "xor")},
    **{
        f"reduce_{name}": partial(reduction, f"Reduce{name.title()}")
        for name in ("max", "min", "prod", "sum")
    },
    "argmax": partial(index_reduction, "ArgMax"),
    "argmin": partial(index_reduction, "ArgMin"),
    "broadcast_in_dim": broadcast,
    "clamp": clamp,
    "concatenate": lambda graph, eqn, *xs: graph.add("Concat", *xs, axis=eqn.params["dimension"]),
    "conv_general_dilated": convolution,
    "convert_element_type": convert,
    "copy": lambda graph, eqn, x: x,
    "dim_as_value": lambda graph, eqn: graph.cast(
        _length(graph, eqn.params["dim"]), eqn.outvars[0].aval.dtype
    ),
    "dot_general": dot_general,
    "dynamic_slice": dynamic_slice,
    "gather": gather,
    "integer_pow": lambda graph, eqn, x: graph.add("Pow", x, _scalar(eqn, eqn.params["y"])),
    "iota": iota,
    "max": partial(extreme, True),
    "min": partial(extreme, False),
    "ne": lambda graph, eqn, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "pad": pad,
    "reduce_and": partial(boolean_reduction, "ReduceMin"),
    "reduce_or": partial(boolean_reduction, "ReduceMax"),
    "reduce_window_max": partial(pool, "MaxPool"),
    "reduce_window_sum": sum_pool,
    "reshape": reordered_reshape,
    "rev": reverse,
    "rsqrt": lambda graph, eqn, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": select,
    "slice": slice_,
    "split": split,
    "square": lambda graph, eqn, x: graph.add("Mul", x, x),
    "squeeze": reshape,
    "stack": stack,
    "stop_gradient": lambda graph, eqn, x: x,
    "sub": subtract,
    "transpose": lambda graph, eqn, x: graph.transpose(x, eqn.params["permutation"]),
    "unstack": unstack,
}
