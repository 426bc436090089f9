"""A model as JAX functions of whole images of any size, from which each export is traced."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fopro_jax.data.views import CLOSE_FRACTION, WIDE
from fopro_jax.encoders.cpu_routes import portable
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.model.model import Model


def any_images() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)


def answers(model: Model, parts: Sequence[jax.Array]) -> dict[str, jax.Array]:
    """`probabilities` [B, C] and `unknown` bool[B], from each encoder's features."""
    output = model.answer(parts)
    return {"probabilities": jax.nn.softmax(output.logits), "unknown": output.strangeness > 0}


def encode(frozen: FrozenEncoder, images: jax.Array) -> jax.Array:
    """`encode_photos` in JAX. uint8[B, H, W, 3] -> [B, D]."""
    encoder = create_encoder(frozen.name)
    settings = frozen.image_size, frozen.crop_fraction, encoder.resampling, frozen.crops_wide
    views = jnp.concatenate([fixed_view(images, name, *settings) for name in frozen.views])
    with portable():
        features: Any = encoder.apply(frozen.variables, encoder.normalize(views))
    return features.reshape(len(frozen.views), images.shape[0], -1).mean(axis=0)


def fixed_view(
    images: jax.Array, name: str, size: int, crop_fraction: float, resampling: str, crops_wide: bool
) -> jax.Array:
    """`views.FixedView` in JAX. Like Pillow, it resizes across, rounds, and then resizes down."""
    lengths = [jnp.array(length, jnp.float32) for length in images.shape[1:3]]
    side = jnp.minimum(*lengths) * crop_fraction * (CLOSE_FRACTION if name == "close" else 1)
    is_wide = jnp.maximum(*lengths) > WIDE * jnp.minimum(*lengths)
    is_whole = (name == "whole") | (is_wide & (not crops_wide))
    view = images.astype(jnp.float32)
    for axis in (2, 1):
        length = lengths[axis - 1]
        kept = jnp.where(is_whole, length, side)
        scale = (size / kept)[None]
        shape = (*view.shape[:axis], size, *view.shape[axis + 1 :])
        shift = -(length - kept) / 2 * scale
        view = jax.image.scale_and_translate(view, shape, (axis,), scale, shift, resampling)
        view = jnp.floor(view + 0.5).clip(0, 255)
    return (view[:, :, ::-1] if name == "mirror" else view).astype(jnp.uint8)
