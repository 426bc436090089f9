"""A model as JAX functions of whole images of any size, from which each export is traced."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from fopro_jax.data.views import CLOSE_FRACTION, WIDE, trimmed_box
from fopro_jax.encoders.cpu_routes import portable
from fopro_jax.encoders.operators import last_softmax
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.model.model import Model


def any_images() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.uint8)


def answers(model: Model, parts: Sequence[jax.Array]) -> dict[str, jax.Array]:
    """`probabilities` [B, C] and `unknown` bool[B], from each encoder's features."""
    output = model.answer(parts)
    return {"probabilities": last_softmax(output.logits), "unknown": output.strangeness > 0}


def encode(frozen: FrozenEncoder, images: jax.Array) -> jax.Array:
    """`encode_photos` in JAX. uint8[B, H, W, 3] -> [B, D]."""
    encoder = create_encoder(frozen.name)
    settings = frozen.image_size, frozen.crop_fraction, encoder.resampling, frozen.crops_wide
    views = jnp.concatenate([fixed_view(images, name, *settings) for name in frozen.views])
    with portable():
        features: Any = encoder.apply(frozen.variables, encoder.normalize(views))
    first, *others = jnp.split(features, len(frozen.views)) if frozen.views[1:] else [features]
    return sum(others, first) / len(frozen.views)


def fixed_view(
    images: jax.Array, name: str, size: int, crop_fraction: float, resampling: str, crops_wide: bool
) -> jax.Array:
    """`views.FixedView` in float32. Like Pillow, it resizes across, rounds, and resizes down."""
    if name == "trimmed":
        batch, height, width, _ = images.shape
        left, top, right, bottom = trimmed_box(width, height, jax.core.min_dim, jax.core.max_dim)
        corner, shape = (0, top, left, 0), (batch, bottom - top, right - left, 3)
        images = jax.lax.dynamic_slice(images, corner, shape, allow_negative_indices=False)
        name = "whole"
    view = images.astype(jnp.float32)
    for axis in (2, 1):
        if (name, resampling) == ("whole", "bilinear"):
            view = squeeze_bilinearly(view, axis, size)
        else:
            kept = _kept_length(images, axis, name, crop_fraction, crops_wide)
            view = _resize_middle(view, axis, kept, size, resampling).clip(0, 255)
        view = jnp.round(view + 2**-10)  # Halves go up.
    return view[:, :, ::-1] if name == "mirror" else view


@functools.partial(jax.jit, static_argnums=(1, 2))
def squeeze_bilinearly(images: jax.Array, axis: int, size: int) -> jax.Array:
    """Runtimes have this case whole. An export finds it by its name."""
    return _resize_middle(images, axis, _length(images, axis), size, "bilinear")


def _kept_length(
    images: jax.Array, axis: int, name: str, crop_fraction: float, crops_wide: bool
) -> jax.Array:
    lengths = _length(images, 1), _length(images, 2)
    side = jnp.minimum(*lengths) * crop_fraction * (CLOSE_FRACTION if name == "close" else 1)
    is_wide = jnp.maximum(*lengths) > WIDE * jnp.minimum(*lengths)
    return jnp.where((name == "whole") | (is_wide & (not crops_wide)), lengths[axis - 1], side)


def _length(images: jax.Array, axis: int) -> jax.Array:
    return jnp.array(images.shape[axis], jnp.float32)


def _resize_middle(
    images: jax.Array, axis: int, kept: jax.Array, size: int, resampling: str
) -> jax.Array:
    """The middle `kept` pixels along an axis become `size` pixels."""
    shape, scale = (*images.shape[:axis], size, *images.shape[axis + 1 :]), (size / kept)[None]
    shift = (kept - _length(images, axis)) / 2 * scale
    return jax.image.scale_and_translate(images, shape, (axis,), scale, shift, resampling)
