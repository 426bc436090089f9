"""An ONNX graph under construction, which holds each node and each constant once."""

import ast
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The name of a tensor in the graph, or a constant.
Value = str | np.ndarray
# An integer, or one of JAX's symbolic dimensions, such as 2*batch.
Dimension = Any

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def described(name: str, like: Any) -> onnx.ValueInfoProto:
    """The type of a tensor with the `shape` and `dtype` of `like`."""
    shape = [length if isinstance(length, int) else str(length) for length in like.shape]
    return helper.make_tensor_value_info(name, element_type(like.dtype), shape)


def integers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def is_fixed(shape: Sequence[Dimension]) -> bool:
    return all(isinstance(length, int | np.integer) for length in shape)


class Graph:
    """`inputs` have a `shape` and a `dtype`. Their symbolic dimensions are read at run time."""

    def __init__(self, inputs: dict[str, Any]) -> None:
        self.proto = onnx.GraphProto(name="model", input=map(described, inputs, inputs.values()))
        self._names: dict[Any, str] = {}
        self._described = set(inputs)
        self._axes = {
            str(length): (name, axis)
            for name, like in inputs.items()
            for axis, length in enumerate(like.shape)
        }

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        """The output of this operator."""
        names = list(map(self._name, inputs))
        key = (operator, *names, repr(attributes))
        if key not in self._names:
            self._names[key] = output = f"t{len(self._names)}"
            self.proto.node.append(helper.make_node(operator, names, [output], **attributes))
        return self._names[key]

    def output(self, name: str, x: Value, like: Any) -> None:
        self.proto.node.append(helper.make_node("Identity", [self._name(x)], [name]))
        self.proto.output.append(described(name, like))

    def describe(self, x: Value, like: Any) -> None:
        """Notes a tensor's shape. Runtimes fuse more where they know it."""
        if isinstance(x, str) and x not in self._described:
            self._described.add(x)
            self.proto.value_info.append(described(x, like))

    def cast(self, x: Value, dtype: Any) -> str:
        return self.add("Cast", x, to=element_type(dtype))

    def maximum(self, x: Value, y: Value) -> str:
        """Of equal shapes. WebGPU lacks Max and Min, and Core ML lacks comparisons."""
        both = (self.add("Unsqueeze", one, integers([0])) for one in (x, y))
        return self.add("ReduceMax", self.add("Concat", *both, axis=0), integers([0]), keepdims=0)

    def minimum(self, x: Value, y: Value) -> str:
        """Of integers, where x + y - max(x, y) is exact."""
        return self.add("Sub", self.add("Add", x, y), self.maximum(x, y))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self.add("Transpose", x, perm=order) if isinstance(x, str) else x.transpose(order)

    def reshape(self, x: Value, old: Sequence[Dimension], new: Sequence[Dimension]) -> Value:
        if tuple(old) == tuple(new):
            return x
        if not isinstance(x, str):
            return x.reshape(new)
        lengths = [length if is_fixed([length]) else -1 for length in new]
        is_implied = lengths.count(-1) == 1 and 0 not in lengths
        return self.add("Reshape", x, self.shape(lengths if is_implied else new), allowzero=1)

    def shape(self, lengths: Sequence[Dimension]) -> Value:
        """int64[len(lengths)]."""
        if is_fixed(lengths):
            return integers(lengths)
        parts = (self._length(ast.parse(str(x), mode="eval").body) for x in lengths)
        return self.add("Concat", *parts, axis=0)

    def _length(self, formula: ast.expr) -> Value:
        """int64[1]. JAX has no public form of a symbolic dimension but its text."""
        match formula:
            case ast.Constant(value):
                return integers([value])
            case ast.Name(symbol):
                name, axis = self._axes[symbol]
                return self.add("Shape", name, start=axis, end=axis + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.add("Sub", integers([0]), self._length(operand))
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self.add(_ARITHMETIC[type(sign)], self._length(left), self._length(right))
            case ast.Call(ast.Name("max"), operands):
                return self.maximum(*map(self._length, operands))
            case ast.Call(ast.Name("min"), operands):
                return self.minimum(*map(self._length, operands))
            case ast.Call(ast.Name("floordiv"), operands):  # No length is negative.
                return self.add("Div", *map(self._length, operands))
        raise NotImplementedError(f"the symbolic dimension {ast.unparse(formula)}")

    def _name(self, x: Value) -> str:
        if isinstance(x, str):
            return x
        array = np.asarray(x, order="C")
        key = (array.dtype, array.shape, hashlib.sha256(array.data).digest())
        if key not in self._names:
            self._names[key] = name = f"c{len(self._names)}"
            self.proto.initializer.append(numpy_helper.from_array(array, name))
        return self._names[key]
