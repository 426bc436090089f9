"""A model as one ONNX file. It needs the `onnx` extra, so import it only to export."""
