"""Writes a model as one file that runs without this package: ONNX, or `jax.export`."""

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import fopro_jax
from fopro_jax.encoders.registry import ENCODERS
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import staged
from fopro_jax.formats.paths import check_unused
from fopro_jax.model.model import Model
from fopro_jax.model.traceable import answers, any_images, encode
from fopro_jax.precision import products

SIZES = ("full", "small")
# Extensions that promise a format which nothing here writes.
_OTHER_FORMATS = re.compile(
    r"\.(ckpt|engine|gguf|gz|h5|hdf5|joblib|json|keras|litert|mlmodelc?|mlpackage|msgpack|np[yz]|"
    r"ort|pb|pickle|pkl|plan|pt[2ehl]?|safetensors|tar|tf|tflite|torchscript|trt|xml|zip)"
)


def write_export(model: Model, file: str | Path, size: str, run: str) -> None:
    """Writes a new file, whole or not at all, in the format that its extension names."""
    path = check_unused(file)
    extension = path.suffix.lower()
    if _OTHER_FORMATS.fullmatch(extension):
        raise FoproError(
            f"A model cannot be exported as {extension}. Name the file .onnx for ONNX, or .jax for "
            "a jax.export function."
        )
    check_size(size)
    if size != "full" and extension != ".onnx":
        raise FoproError(f"Only ONNX comes in the {size} size. Name the file .onnx.")
    if path.is_dir():
        raise FoproError(f"{path} is a folder. Give the name of a new file.")
    content = as_onnx(model, size, run) if extension == ".onnx" else export_model(model).serialize()
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path) as partial:
        partial.write_bytes(content)


def check_size(size: str) -> None:
    if size not in SIZES:
        raise FoproError(f"There is no size {size!r}. Choose from: {', '.join(SIZES)}.")


@contextlib.contextmanager
def needing_onnx() -> Iterator[None]:
    """For imports from `to_onnx`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FoproError(
            f"ONNX needs the `onnx` extra, and {error.name} is not installed. Run "
            "`pip install onnx onnxruntime`."
        ) from error


def as_onnx(model: Model, size: str, run: str) -> bytes:
    """`run` is the name of the folder that the model came from."""
    with needing_onnx():
        from fopro_jax.model.to_onnx.conversion import to_onnx
    model = model.with_first_encoder() if size == "small" else model
    specs = (ENCODERS[one.name] for one in model.encoders)
    licences = sorted({spec.licence for spec in specs if spec.repo})
    about = {"run": run.encode(errors="replace").decode(), "version": fopro_jax.__version__}
    return to_onnx(model, size, about | {"licences": ", ".join(licences), "notice": notice(model)})


def notice(model: Model) -> str:
    """Credits the pretrained weights, as their licences ask: a line for each encoder."""
    return "".join(
        f"Unless this model's maker chose others, its {encoder.name} weights come from "
        f"https://huggingface.co/{spec.repo}, under the {spec.licence} licence "
        f"(https://spdx.org/licenses/{spec.licence}.html). They have been converted, and may have "
        "been trained further or rounded.\n"
        for encoder in model.encoders
        if (spec := ENCODERS[encoder.name]).repo
    )


def export_model(model: Model) -> jax.export.Exported:
    """From `any_images` to `answers`, and the bytes of `class_names` (JSON) and `notice`."""
    texts = {"class_names": json.dumps(model.class_names), "notice": notice(model)}
    constants = {key: np.frombuffer(text.encode(), np.uint8) for key, text in texts.items()}

    def classify(images: jax.Array) -> dict[str, jax.Array]:
        with products("float32"):
            parts = [encode(encoder, images) for encoder in model.encoders]
            return answers(model, parts) | jax.tree.map(jnp.asarray, constants)

    platforms = ("cpu", "cuda", "rocm", "tpu")
    return jax.export.export(jax.jit(classify), platforms=platforms)(any_images())
