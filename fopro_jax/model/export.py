"""A model as one `jax.export` function, which needs JAX but not this package."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.data.augment import normalize
from fopro_jax.data.views import CLOSE_FRACTION
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.model.model import Model, answer


def export_model(model: Model) -> jax.export.Exported:
    """From whole RGB images, uint8[B, H, W, 3] of any size, to a dict.

    Its keys are `probabilities` [B, C], `unknown` bool[B] and `class_names`, the bytes of a JSON
    list.
    """
    encoder = create_encoder(model.encoder_name)
    names = np.frombuffer(json.dumps(model.class_names).encode(), np.uint8)

    def classify(images: jax.Array) -> dict[str, jax.Array]:
        view = functools.partial(fixed_view, images, model.image_size, model.crop_fraction)
        features = [encoder.apply(model.encoder, normalize(view(name))) for name in model.views]
        readout, atlas = jax.tree.map(jnp.asarray, (model.readout, model.atlas))
        output = answer(readout, atlas, jnp.mean(jnp.array(features), axis=0))
        return {
            "probabilities": jax.nn.softmax(output.logits),
            "unknown": output.strangeness > 0,
            "class_names": jnp.asarray(names),
        }

    images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)
    return jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "rocm", "tpu"))(images)


def fixed_view(images: jax.Array, size: int, crop_fraction: float, name: str) -> jax.Array:
    """`views.fixed_view` in JAX. Like Pillow, it resizes across, rounds, and then resizes down."""
    lengths = [jnp.array(length, jnp.float32) for length in images.shape[1:3]]
    side = jnp.minimum(*lengths) * crop_fraction * (CLOSE_FRACTION if name == "close" else 1)
    view = images.astype(jnp.float32)
    for axis in (2, 1):
        length = lengths[axis - 1]
        kept = length if name == "whole" else side
        scale = (size / kept)[None]
        shape = (*view.shape[:axis], size, *view.shape[axis + 1 :])
        shift = -(length - kept) / 2 * scale
        view = jax.image.scale_and_translate(view, shape, (axis,), scale, shift, "cubic")
        view = jnp.floor(view + 0.5).clip(0, 255)
    return (view[:, :, ::-1] if name == "mirror" else view).astype(jnp.uint8)
