"""Colour, blur and warp augmentations, run on the device.

Each op maps one float image [3, H, W] in 0-1 and its random draws to another image. Channels come
first so that vector instructions run along rows. All of an image's draws come from one call to the
generator, which keeps compilation short.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import ndimage, special
from jax.typing import DTypeLike

from fopro_jax.errors import FoproError


class PixelScale(NamedTuple):
    """An encoder takes (pixel - mean) / deviation, for pixels from 0 to 1."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


IMAGENET = PixelScale((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))

# The principal components of ImageNet's colours (columns), scaled by their eigenvalues.
_COLOUR_COMPONENTS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]], np.float32
) * np.array([0.2175, 0.0188, 0.0045], np.float32)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DRAWS_PER_OP = 24


def normalize(
    images: jax.Array | np.ndarray, dtype: DTypeLike = jnp.float32, scale: PixelScale = IMAGENET
) -> jax.Array:
    """uint8 [..., 3] to an encoder's scale."""
    return _standardize(jnp.asarray(images, jnp.float32) / 255, dtype, scale)


def augment(
    keys: jax.Array,
    images: jax.Array | np.ndarray,
    ops: tuple[str, ...],
    dtype: DTypeLike = jnp.float32,
    scale: PixelScale = IMAGENET,
    is_on: Mapping[str, jax.Array] | None = None,
) -> jax.Array:
    """Applies `ops` in order, then normalises.

    Args:
        keys: [B] one PRNG key per image, so that an image's result does not depend on its batch.
        images: uint8 [B, H, W, 3].
        ops: Names from OPS. Static.
        dtype: Of the result, [B, H, W, 3].
        is_on: By op, if only some are to be applied. The flags may be traced.
    """
    if unknown := [op for op in ops if op not in OPS]:
        raise FoproError(f"Unknown augmentation {unknown[0]!r}. Choose from: {', '.join(OPS)}.")
    if not ops:
        return normalize(images, dtype, scale)

    def augment_one(key: jax.Array, pixels: jax.Array) -> jax.Array:
        draws = jax.random.uniform(key, (len(ops), _DRAWS_PER_OP), jnp.float32)
        image = jnp.moveaxis(pixels, -1, 0).astype(jnp.float32) / 255
        for index, op in enumerate(ops):
            change = functools.partial(OPS[op], image, draws[index])
            image = change() if is_on is None else _sometimes(is_on[op], image, change)
        return _standardize(jnp.moveaxis(image, 0, -1), dtype, scale)

    if jax.default_backend() == "cpu":
        # One image stays in the cache, and runs only the branches that it drew.
        return jax.lax.map(lambda one: augment_one(*one), (keys, images))
    return jax.vmap(augment_one)(keys, jnp.asarray(images))


def strongest(
    images: jax.Array, ops: tuple[str, ...], dtype: DTypeLike, scale: PixelScale
) -> jax.Array:
    """uint8 [B, H, W, 3] -> [1 + ops, B, H, W, 3]: as they are, then under each op's lowest draws.

    An op that is only sometimes applied is then applied, and a range is at one end.
    """

    def views(pixels: jax.Array) -> jax.Array:
        image = jnp.moveaxis(pixels, -1, 0).astype(jnp.float32) / 255
        changed = jnp.stack([image, *(OPS[op](image, jnp.zeros(_DRAWS_PER_OP)) for op in ops)])
        return _standardize(jnp.moveaxis(changed, 1, -1), dtype, scale)

    return jax.vmap(views, out_axes=1)(images)


def tilt(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Turns by up to 15 degrees either way."""
    return _resample(image, _rotation((2 * draws[0] - 1) * np.pi / 12), jnp.zeros(2), "nearest")


def exposure(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Scales brightness and contrast by 0.6-1.4."""
    brightness, contrast = 0.4 * (2 * draws[:2] - 1)
    image = _blend(0.0, image, 1 + brightness)
    return _blend(_luma(image).mean(), image, 1 + contrast)


def defocus(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Two times in five, `blur` of up to twice the width."""
    return _sometimes(draws[0] < 0.4, image, lambda: _gaussian_blur(image, 2 * (1 - draws[1])))


def jitter(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Scales brightness, contrast and saturation by 0.6-1.4 and turns hue by up to 0.4."""
    saturation, hue = 0.4 * (2 * draws[2:4] - 1)
    image = exposure(image, draws)
    image = _blend(_luma(image), image, 1 + saturation)
    return _turn_hue(image, hue)


def grey(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Removes colour, one time in five."""
    return _sometimes(draws[0] < 0.2, image, lambda: jnp.broadcast_to(_luma(image), image.shape))


def blur(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Half the time, a Gaussian blur of 0.1-2 pixels at 224 px, in proportion at other sizes."""
    return _sometimes(draws[0] < 0.5, image, lambda: _gaussian_blur(image, draws[1]))


def rotate(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Turns by up to 45 degrees either way. The corners are black."""
    return _resample(image, _rotation((2 * draws[0] - 1) * np.pi / 4), jnp.zeros(2), "constant")


def rotate_crop(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Turns by up to 45 degrees either way, and enlarges just enough to leave no empty corner."""
    rotation = _rotation((2 * draws[0] - 1) * np.pi / 4)
    sides = np.maximum(np.array(image.shape[1:], np.float32) - 1, 1)
    # The turned frame's bounding box has the sides |rotation| @ sides, and must fit in the image.
    scale = jnp.min(sides / (jnp.abs(rotation) @ sides))
    return _resample(image, scale * rotation, jnp.zeros(2), "nearest")


def warp(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Up to 15 degrees of rotation, 15% of stretch, 0.2 of shear and 8% of shift."""
    angle, stretch_y, stretch_x, shear, shift_y, shift_x = 2 * draws[:6] - 1
    distortion = jnp.array([[1 + 0.15 * stretch_y, 0], [0.2 * shear, 1 + 0.15 * stretch_x]])
    shift = 0.08 * jnp.array([shift_y * image.shape[1], shift_x * image.shape[2]])
    return _resample(image, _rotation(angle * np.pi / 12) @ distortion, shift, "nearest")


def lighting(image: jax.Array, draws: jax.Array) -> jax.Array:
    """AlexNet's PCA noise, with deviation 0.1."""
    tint = 0.1 * _COLOUR_COMPONENTS @ special.ndtri(draws[:3].clip(1e-6, 1 - 1e-6))
    return image + tint[:, None, None]


def random_ops(image: jax.Array, draws: jax.Array, colour: bool = True) -> jax.Array:
    """One to three of: a warp or an overlay; noise or blur; a colour change, if `colour`."""
    groups = 3 if colour else 2
    count = 1 + jnp.floor(draws[0] * groups)
    lots = draws[1 : 1 + groups]
    chosen = (lots[:, None] > lots).sum(axis=1) < count

    def either(group: int, draw: jax.Array, first: Callable, second: Callable) -> jax.Array:
        branch = chosen[group] * jnp.where(draw < 0.5, 1, 2)
        return jax.lax.switch(branch, [lambda: image, first, second])

    image = either(
        0, draws[4], lambda: warp(image, draws[5:11]), lambda: _overlay(image, draws[5:11])
    )
    image = either(
        1, draws[11], lambda: _noise(image, draws[12:14]), lambda: _gaussian_blur(image, draws[12])
    )
    return _sometimes(chosen[2], image, lambda: jitter(image, draws[14:])) if colour else image


OPS: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "tilt": tilt,
    "exposure": exposure,
    "defocus": defocus,
    "jitter": jitter,
    "grey": grey,
    "blur": blur,
    "rotate": rotate,
    "rotate_crop": rotate_crop,
    "warp": warp,
    "lighting": lighting,
    "random_ops": random_ops,
    "random_ops_no_colour": functools.partial(random_ops, colour=False),
}


def _standardize(images: jax.Array, dtype: DTypeLike, scale: PixelScale) -> jax.Array:
    mean, deviation = np.array(scale, np.float32)
    return ((images - mean) / deviation).astype(dtype)


def _sometimes(drawn: jax.Array, image: jax.Array, change: Callable[[], jax.Array]) -> jax.Array:
    return jax.lax.cond(drawn, change, lambda: image)


def _luma(image: jax.Array) -> jax.Array:
    return _LUMA[0] * image[0] + _LUMA[1] * image[1] + _LUMA[2] * image[2]


def _blend(base: jax.Array | float, image: jax.Array, factor: jax.Array) -> jax.Array:
    return (base + factor * (image - base)).clip(0, 1)


def _turn_hue(image: jax.Array, turns: jax.Array) -> jax.Array:
    """Adds up to half a turn either way to the H of HSV."""
    red, green, blue = image
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    hue_times_chroma = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    # How far the new hue is from cyan, magenta and yellow, which lack red, green and blue.
    # All is in sextants times chroma: a division would keep XLA from vectorising this on a CPU.
    gap = jnp.abs(hue_times_chroma + chroma * (6 * turns + jnp.array([-3, 1, -1])[:, None, None]))
    gap = jnp.minimum(gap, jnp.abs(gap - 6 * chroma))
    return value - (2 * chroma - gap).clip(0, chroma)


def _gaussian_blur(image: jax.Array, draw: jax.Array) -> jax.Array:
    scale = min(image.shape[1:]) / 224
    sigma, radius = (0.1 + 1.9 * draw) * scale, math.ceil(5 * 2 * scale) - 1
    distances = np.arange(-radius, radius + 1) / sigma
    kernel = jnp.where(jnp.abs(distances) < 5, jnp.exp(-0.5 * distances**2), 0)
    return _smoothed(_smoothed(image, kernel, axis=2), kernel, axis=1)


def _smoothed(image: jax.Array, kernel: jax.Array, axis: int) -> jax.Array:
    """The weighted mean of shifted copies. A convolution for each image is slow on a CPU."""
    size, radius = image.shape[axis], len(kernel) // 2
    margins = [(radius, radius) if one == axis else (0, 0) for one in range(3)]
    places = np.arange(size)[:, None] + np.arange(-radius, radius + 1)
    inside = jnp.sum(((places >= 0) & (places < size)) * kernel, axis=1)
    # Left alone, XLA would compute all three again for each shift.
    padded, kernel, factors = jax.lax.optimization_barrier(
        (jnp.pad(image, margins), kernel, 1 / inside)
    )
    total = sum(
        kernel[shift] * jax.lax.slice_in_dim(padded, shift, shift + size, axis=axis)
        for shift in range(len(kernel))
    )
    return jax.lax.optimization_barrier(total * (factors if axis == 2 else factors[:, None]))


def _noise(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Gaussian noise on brightness, with a deviation of up to 0.05."""
    key = jax.random.key(jax.lax.bitcast_convert_type(draws[1], jnp.int32))
    return (image + 0.05 * draws[0] * jax.random.normal(key, image.shape[1:])).clip(0, 1)


def _overlay(image: jax.Array, draws: jax.Array) -> jax.Array:
    """Covers a rectangle, 10-30% of each side, with a shade of grey."""
    _, height, width = image.shape
    rows = jnp.abs(jnp.linspace(0, 1, height) - draws[0]) < 0.05 + 0.1 * draws[1]
    columns = jnp.abs(jnp.linspace(0, 1, width) - draws[2]) < 0.05 + 0.1 * draws[3]
    return jnp.where(rows[:, None] & columns, draws[4], image)


def _rotation(angle: jax.Array) -> jax.Array:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[cos, -sin], [sin, cos]])


def _resample(image: jax.Array, matrix: jax.Array, shift: jax.Array, edge: str) -> jax.Array:
    """Pixel p of the result is the image at matrix @ p + shift, with the origin at the centre."""
    centre_y, centre_x = (np.array(image.shape[1:]) - 1) / 2
    y = jnp.arange(image.shape[1])[:, None] - centre_y
    x = jnp.arange(image.shape[2]) - centre_x
    source = [
        matrix[0, 0] * y + matrix[0, 1] * x + shift[0] + centre_y,
        matrix[1, 0] * y + matrix[1, 1] * x + shift[1] + centre_x,
    ]
    sample = functools.partial(ndimage.map_coordinates, coordinates=source, order=1, mode=edge)
    return jax.vmap(sample)(image)
