"""ONNX Runtime, on a model that is still in memory."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from fopro_jax.cache import scratch_dir
from fopro_jax.cpu import usable_cores


def open_session(
    serialised: bytes,
    options: onnxruntime.SessionOptions | None = None,
    most_threads: int = 16,
    **more: object,
) -> onnxruntime.InferenceSession:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores(most_threads)
    options.log_severity_level = 3  # Errors only.
    return onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"], **more)


def simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With norms folded into convolutions, and transposes cancelled. Operators stay standard."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory(dir=scratch_dir()) as folder:
        options.optimized_model_filepath = str(file := Path(folder, "model.onnx"))
        # `shrinking` knows MatMul, and not Gemm.
        open_session(model.SerializeToString(), options, disabled_optimizers=["MatMulAddFusion"])
        simple = onnx.load(file)
    del simple.opset_import[:]  # It lists every domain that ONNX Runtime knows.
    simple.opset_import.extend(model.opset_import)
    return simple


def run(
    model: onnx.ModelProto, tensors: Sequence[str], batches: Iterable[np.ndarray]
) -> list[list[np.ndarray]]:
    """For each of these tensors, which need not be outputs, its value for each batch of images."""
    outputs = [output.name for output in model.graph.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in tensors if x not in outputs)
    serialised = model.SerializeToString()
    del model.graph.output[len(outputs) :]
    session = open_session(serialised)
    results = [session.run(tensors, {"images": images}) for images in batches]
    return [list(values) for values in zip(*results, strict=True)]
