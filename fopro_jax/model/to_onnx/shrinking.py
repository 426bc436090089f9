"""Stores an ONNX model's weights in fewer bits, with standard operators that restore them."""

import math
from collections.abc import Callable, Mapping

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from fopro_jax.model.to_onnx import rounding
from fopro_jax.model.to_onnx.running import run
from fopro_jax.model.to_onnx.samples import painted
from fopro_jax.progress import progress_bar
from fopro_jax.vectors import unit_rows

_BLOCKS = (128, 256)  # Inputs that share a 4-bit scale. Fewer are more exact, and take more room.
_NODE_BYTES = 200  # At most, for the nodes that restore an array.
_SMALLEST = 512  # An array with fewer numbers stays as it is.
_SAMPLES, _SAMPLE_SIDE = 16, 224

# The arrays to store, and the nodes that make float32 of them.
Packed = tuple[dict[str, np.ndarray], list[onnx.NodeProto]]


def plan(model: onnx.ModelProto, features: str, limit: int) -> dict[str, int]:
    """The matrices that need 4 bits for the model to fit in `limit` bytes, and each one's block.

    They come from those that lead to the output `features`. The first layer's keeps 8 bits, as its
    errors pass through all the others.
    """
    graph, layers = model.graph, _layers(model.graph)
    shapes = {tensor.name: tensor.dims for tensor in filter(_is_large, graph.initializer)}
    places = {node.output[0]: place for place, node in enumerate(graph.node)}
    last = graph.node[places[features]]  # Unless it is simplified, an output is a copy, made last.
    end = places[last.input[0] if last.op_type == "Identity" else features]
    inner = [name for name in layers if name in shapes and places[layers[name].output[0]] <= end]
    matrices = [name for name in inner[1:] if len(shapes[name]) == 2]

    def size(name: str, blocks: dict[str, int]) -> float:
        count = math.prod(shapes[name])
        if name in blocks:
            return count / 2 + 2 * count / blocks[name]
        if name in layers:
            return count + 4 * shapes[name][_output_axis(layers[name])]
        return 2 * count

    rest = model.ByteSize() + sum(_NODE_BYTES - 4 * math.prod(shape) for shape in shapes.values())
    plans = [{}, *({x: k for x in matrices if shapes[x][0] % k == 0} for k in _BLOCKS)]
    sizes = [rest + sum(size(name, blocks) for name in shapes) for blocks in plans]
    return plans[np.argmin(np.maximum(sizes, limit))]


def shrink(model: onnx.ModelProto, coarse: Mapping[str, int]) -> None:
    """Gives the matrices of a `plan` 4 bits, other layers' weights 8, and other large arrays 16."""
    graph, layers = model.graph, _layers(model.graph)
    moments = _input_moments(model, sorted({layers[name].input[0] for name in coarse}))

    def packed(name: str, values: np.ndarray) -> Packed:
        if name in coarse:
            return _four_bits(name, values, moments[layers[name].input[0]], coarse[name])
        if name in layers:
            return _eight_bits(name, values, _output_axis(layers[name]))
        return _sixteen_bits(name, values)

    _pack(graph, packed)


def halve(model: onnx.ModelProto) -> None:
    """Gives large arrays 16 bits, or 8 where that loses nothing. It still computes in float32."""
    layers = _layers(model.graph)

    def packed(name: str, values: np.ndarray) -> Packed:
        if name in layers:
            eight = _eight_bits(name, values, _output_axis(layers[name]))
            if np.allclose(np.multiply(*eight[0].values()), values, rtol=1e-5, atol=0):
                return eight
        return _sixteen_bits(name, values)

    _pack(model.graph, packed)


def _pack(graph: onnx.GraphProto, packed: Callable[[str, np.ndarray], Packed]) -> None:
    large = [place for place, tensor in enumerate(graph.initializer) if _is_large(tensor)]
    with progress_bar("rounding weights", len(large), "array") as bar:
        for place in reversed(large):
            tensor = graph.initializer.pop(place)
            arrays, nodes = packed(tensor.name, numpy_helper.to_array(tensor))
            graph.initializer.extend(map(numpy_helper.from_array, arrays.values(), arrays))
            for node in reversed(nodes):
                graph.node.insert(0, node)
            bar.update()


def _layers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """Each product, by the name of its weights."""
    return {node.input[1]: node for node in graph.node if node.op_type in ("Conv", "MatMul")}


def _output_axis(layer: onnx.NodeProto) -> int:
    return 0 if layer.op_type == "Conv" else -1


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


def _four_bits(name: str, weights: np.ndarray, moments: np.ndarray, block: int) -> Packed:
    """ONNX Runtime fuses this with its MatMul, so the weights stay small in memory too."""
    codes, scales = rounding.in_blocks(weights, moments, block, 4)
    arrays = {f"{name}.codes": codes.astype(ml_dtypes.int4), f"{name}.half": scales}
    inputs = [f"{name}.codes", f"{name}.scales"]
    return arrays, [
        _to_float(f"{name}.half", f"{name}.scales"),
        helper.make_node("DequantizeLinear", inputs, [name], axis=0, block_size=block),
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
