"""Runs an export in ONNX Runtime beside the model, and refuses one that differs."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx
from scipy.special import softmax

from fopro_jax.errors import FoproError
from fopro_jax.model.model import Model
from fopro_jax.model.to_onnx.running import run
from fopro_jax.model.to_onnx.samples import painted

# Batch, height and width: enlarged and reduced, cropped and squeezed, both ways round.
_SHAPES = ((2, 97, 131), (1, 420, 333), (1, 250, 700), (1, 310, 120))
# By the fewest bits of any weight: the error of the encoders, and of the classifier after them.
_TOLERANCES = {16: (0.03, 0.01), 8: (0.3, 0.2), 4: (0.6, 0.2)}


def check(exported: onnx.ModelProto, features: Sequence[str], model: Model, bits: int) -> None:
    """`features` are the tensors that hold each encoder's output.

    Painted pictures are of no class, so equal labels would say little. Numbers are compared.
    """
    batches = [
        np.stack([painted(height, width, height + k) for k in range(count)])
        for count, height, width in _SHAPES
    ]
    results = run(exported, ["probabilities", "unknown", *features], batches)
    probabilities, unknown, *parts = map(np.concatenate, results)
    answer, (for_encoders, for_head) = model.answer(parts), _TOLERANCES[bits]

    expected = _features(model, [image for batch in batches for image in batch])
    lengths = np.linalg.norm(expected, axis=1) + 1e-9
    _require("features", np.linalg.norm(answer.features - expected, axis=1) / lengths, for_encoders)
    ours, theirs = (np.log(p + 1e-9) for p in (probabilities, softmax(answer.logits, axis=1)))
    _require("probabilities", np.abs(ours - theirs) / (1 + np.ptp(theirs)), for_head)
    is_wrong = unknown != (answer.strangeness > 0)
    _require("scores for `unknown`", np.abs(answer.strangeness[is_wrong]), for_head)


def _features(model: Model, images: list[np.ndarray]) -> np.ndarray:
    """As `predict` computes them, but in float32 on an accelerator too."""
    exact = tuple(dataclasses.replace(one, precision="float32") for one in model.encoders)
    outputs = dataclasses.replace(model, encoders=exact).run(images, "", keep=False)
    return np.stack([output.features for output in outputs])  # type: ignore[union-attr]


def _require(what: str, errors: np.ndarray, tolerance: float) -> None:
    if not (errors <= tolerance).all():
        raise FoproError(
            f"The ONNX model failed its check, so nothing was written: its {what} are off by "
            f"{errors.max():.2g}, where {tolerance} is allowed. Export the full size, or to a "
            ".jax file."
        )
