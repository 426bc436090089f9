"""From a model to the bytes of a checked ONNX file. docs/shipping.md describes the file."""

import json
from collections.abc import Mapping
from typing import Any

import jax
import onnx

from fopro_jax.errors import FoproError
from fopro_jax.model import traceable
from fopro_jax.model.model import Model
from fopro_jax.model.to_onnx import shrinking
from fopro_jax.model.to_onnx.checking import check
from fopro_jax.model.to_onnx.running import simplified
from fopro_jax.model.to_onnx.translation import translate

SMALL_BYTES = 50_000_000
_MOST_BYTES = 2_000_000_000  # Protocol buffers end at 2 GiB.


def to_onnx(model: Model, size: str, about: Mapping[str, str]) -> bytes:
    """`size` is one of `export.SIZES`. `about` goes into the metadata."""
    arrays = jax.tree.leaves([model.head, model.fixed, [one.variables for one in model.encoders]])
    if (total := sum(getattr(array, "nbytes", 0) for array in arrays)) > 2 * _MOST_BYTES:
        raise FoproError(
            f"This model has {total / 1e9:.1f} GB of weights, and one ONNX file holds 4 GB in "
            "half precision. Export it to a .jax file."
        )
    features = [f"features_{place}" for place in range(len(model.encoders))]

    def classify(images: jax.Array) -> dict[str, Any]:
        parts = [traceable.encode(encoder, images) for encoder in model.encoders]
        return traceable.answers(model, parts) | dict(zip(features, parts, strict=True))

    exported = translate(classify, images=traceable.any_images())
    if total < _MOST_BYTES:  # A larger one cannot be handed over until it has been halved.
        exported = simplified(exported)
    del exported.graph.output[: len(features)]  # They sort first. Only the check needs them.
    # onnxruntime-web gives out no metadata, so programs read the names from the file's end.
    onnx.helper.set_model_props(exported, {**about, "class_names": json.dumps(model.class_names)})
    if size == "small":
        bits = _make_small(exported, features[0])
    else:
        bits = 16
        shrinking.halve(exported)
    check(exported, features, model, bits)
    return exported.SerializeToString()


def _make_small(exported: onnx.ModelProto, features: str) -> int:
    """Returns the fewest bits that any weight now has."""
    coarse = shrinking.plan(exported, features, SMALL_BYTES)
    shrinking.shrink(exported, coarse)
    if (total := exported.ByteSize()) >= SMALL_BYTES:
        raise FoproError(
            f"This model shrinks only to {total / 1e6:.1f} MB, not under {SMALL_BYTES / 1e6:.0f}. "
            "Train with fewer classes, or with the light config, whose encoder is smaller."
        )
    return 4 if coarse else 8
