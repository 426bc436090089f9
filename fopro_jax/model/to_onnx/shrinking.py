"""Stores an ONNX model's weights in fewer bits, with standard operators that restore them."""

import math
from collections.abc import Collection

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from fopro_jax.model.to_onnx import rounding
from fopro_jax.model.to_onnx.running import run
from fopro_jax.model.to_onnx.samples import painted
from fopro_jax.progress import progress_bar
from fopro_jax.vectors import unit_rows

_BLOCK = 128  # Inputs that share a 4-bit scale.
_SMALLEST = 512  # An array with fewer numbers stays as it is.
_SAMPLES, _SAMPLE_SIDE = 16, 224

# The arrays to store, and the nodes that make float32 of them.
Packed = tuple[dict[str, np.ndarray], list[onnx.NodeProto]]


def float_count(graph: onnx.GraphProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in filter(_is_large, graph.initializer))


def inner_matrices(graph: onnx.GraphProto, features: str) -> list[str]:
    """The weights that bear 4 bits: those that lead to `features`, but for the first layer's."""
    places = {node.output[0]: place for place, node in enumerate(graph.node)}
    end = places[graph.node[places[features]].input[0]]  # Outputs are only copies, made last.
    shapes = {tensor.name: tensor.dims for tensor in filter(_is_large, graph.initializer)}
    names = [x.input[1] for x in graph.node[:end] if x.op_type == "MatMul" and x.input[1] in shapes]
    return [name for name in names[1:] if len(shapes[name]) == 2 and shapes[name][0] % _BLOCK == 0]


def shrink(model: onnx.ModelProto, coarse: Collection[str] = ()) -> None:
    """Gives the `coarse` matrices 4 bits, other layers' weights 8, and other large arrays 16."""
    graph = model.graph
    layers = {node.input[1]: node for node in graph.node if node.op_type in ("Conv", "MatMul")}
    moments = _input_moments(model, sorted({layers[name].input[0] for name in coarse}))

    def packed(name: str, values: np.ndarray) -> Packed:
        if name in coarse:
            return _four_bits(name, values, moments[layers[name].input[0]])
        if name in layers:
            return _eight_bits(name, values, 0 if layers[name].op_type == "Conv" else -1)
        return _sixteen_bits(name, values)

    large = [place for place, tensor in enumerate(graph.initializer) if _is_large(tensor)]
    with progress_bar("rounding weights", len(large), "array") as bar:
        for place in reversed(large):
            tensor = graph.initializer.pop(place)
            arrays, nodes = packed(tensor.name, numpy_helper.to_array(tensor))
            graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), arrays))
            for node in reversed(nodes):
                graph.node.insert(0, node)
            bar.update()


def _is_large(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type == onnx.TensorProto.FLOAT and math.prod(tensor.dims) >= _SMALLEST


def _to_float(source: str, target: str) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=onnx.TensorProto.FLOAT)


def _sixteen_bits(name: str, values: np.ndarray) -> Packed:
    if np.abs(values).max() > np.finfo(np.float16).max:
        return {name: values}, []
    return {f"{name}.half": values.astype(np.float16)}, [_to_float(f"{name}.half", name)]


def _eight_bits(name: str, weights: np.ndarray, output_axis: int) -> Packed:
    """ONNX Runtime does a Cast and a Mul once, as it loads, and DequantizeLinear on each call."""
    others = tuple(np.delete(np.arange(weights.ndim), output_axis))
    scales = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / 127, 1e-30)
    codes = rounding.nearest(weights, scales, 8).astype(np.int8)
    return {f"{name}.codes": codes, f"{name}.scales": scales}, [
        _to_float(f"{name}.codes", f"{name}.float"),
        helper.make_node("Mul", [f"{name}.float", f"{name}.scales"], [name]),
    ]


def _four_bits(name: str, weights: np.ndarray, moments: np.ndarray) -> Packed:
    """ONNX Runtime fuses this with its MatMul, so the weights stay small in memory too."""
    codes, scales = rounding.in_blocks(weights, moments, _BLOCK, 4)
    arrays = {f"{name}.codes": codes.astype(ml_dtypes.int4), f"{name}.half": scales}
    inputs = [f"{name}.codes", f"{name}.scales"]
    return arrays, [
        _to_float(f"{name}.half", f"{name}.scales"),
        helper.make_node("DequantizeLinear", inputs, [name], axis=0, block_size=_BLOCK),
    ]


def _input_moments(model: onnx.ModelProto, tensors: list[str]) -> dict[str, np.ndarray]:
    """E[x^T x] of each tensor's rows, at unit length since a few tokens are vastly longer."""
    if not tensors:
        return {}
    samples = (painted(_SAMPLE_SIDE, _SAMPLE_SIDE, seed)[None] for seed in range(_SAMPLES))
    moments = {}
    for name, parts in zip(tensors, run(model, tensors, samples), strict=True):
        rows = unit_rows(np.concatenate([x.reshape(-1, x.shape[-1]) for x in parts]))
        moments[name] = rows.T @ rows / len(rows)
    return moments
