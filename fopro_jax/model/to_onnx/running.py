"""Runs an ONNX model that is still in memory."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnxruntime

from fopro_jax.cpu import usable_cores


def open_session(serialised: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores(16)
    options.log_severity_level = 3  # Errors only.
    return onnxruntime.InferenceSession(serialised, options, ["CPUExecutionProvider"])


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
