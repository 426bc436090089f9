import colorsys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from fopro_jax.data import augment as aug
from fopro_jax.errors import FoproError

IMAGES = np.random.default_rng(0).integers(0, 256, (4, 12, 16, 3), np.uint8)
IMAGE = np.float32(IMAGES[0] / 255)
augment = jax.jit(aug.augment, static_argnums=(2, 3))


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def apply(op, image, draws):
    """Ops take channels first."""
    return np.asarray(jax.jit(op)(image.transpose(2, 0, 1), np.float32(draws))).transpose(1, 2, 0)


def test_no_ops_only_normalises():
    expected = (IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(augment(keys(4), IMAGES, (), jnp.float32), expected, atol=1e-5)
    assert augment(keys(4), IMAGES, (), jnp.bfloat16).dtype == jnp.bfloat16


def test_an_unknown_op_lists_the_known():
    with pytest.raises(FoproError, match=r"'gray'.*grey"):
        aug.augment(keys(4), IMAGES, ("gray",))


def test_a_result_depends_on_its_key_and_not_on_its_batch():
    ops = ("random_ops", "grey", "blur", "rotate", "lighting")
    whole = augment(keys(4), IMAGES, ops, jnp.float32)
    assert np.isfinite(whole).all()
    np.testing.assert_allclose(
        augment(keys(4)[2:], IMAGES[2:], ops, jnp.float32), whole[2:], 0, 1e-3
    )
    assert np.abs(augment(keys(4)[::-1], IMAGES, ops, jnp.float32) - whole).mean() > 0.1


def test_the_route_for_accelerators_gives_the_same(monkeypatch):
    ops = ("random_ops_no_colour", "grey", "blur")
    images = np.tile(IMAGES, (4, 1, 1, 1))
    on_cpu = augment(keys(16), images, ops, jnp.float32)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    batched = jax.jit(lambda: aug.augment(keys(16), images, ops))()
    np.testing.assert_allclose(batched, on_cpu, atol=1e-4)


@pytest.mark.parametrize("hue", [0, 0.1, 0.7, 1])
def test_jitter_matches_its_definition(hue):
    def luma(image):
        return (image @ [0.299, 0.587, 0.114])[..., None]

    image = np.clip(1.2 * IMAGE, 0, 1)
    image = 0.8 * image + 0.2 * luma(image).mean()
    image = np.clip(1.4 * image - 0.4 * luma(image), 0, 1)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3)]
    expected = [colorsys.hsv_to_rgb((h + 0.8 * hue - 0.4) % 1, s, v) for h, s, v in hsv]
    actual = apply(aug.jitter, IMAGE, [0.75, 0.25, 1, hue])
    np.testing.assert_allclose(actual.reshape(-1, 3), expected, atol=1e-5)


def test_rotate_matches_scipy():
    expected = ndimage.rotate(IMAGE, -22.5, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(apply(aug.rotate, IMAGE, [0.75]), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(41, 41), (31, 61)])
@pytest.mark.parametrize("draw", [0, 0.3, 0.5, 0.9])
def test_rotate_crop_is_the_largest_turned_frame_inside_the_image(shape, draw):
    # Each pixel holds its own place, so the result says where it was read.
    places = np.float32(np.moveaxis(np.indices(shape), 0, -1)) - (np.array(shape) - 1) / 2
    read = apply(aug.rotate_crop, np.dstack([places, np.ones(shape)]), [draw])
    np.testing.assert_allclose(read[..., 2], 1, atol=1e-5)
    down, right = read[11, 10, :2] - read[10, 10, :2], read[10, 11, :2] - read[10, 10, :2]
    assert np.degrees(np.arctan2(down[1], down[0])) == pytest.approx(90 * draw - 45, abs=0.01)
    np.testing.assert_allclose(read[..., :2], places @ [down, right], atol=0.01)
    assert np.min(places[-1, -1] - np.abs(read[..., :2]).max((0, 1))) < 0.01


def test_warp_is_the_identity_at_its_centre_and_shifts_by_a_share():
    image = np.tile(IMAGE, (3, 2, 1))[:25, :25]
    np.testing.assert_allclose(apply(aug.warp, image, [0.5] * 6), image, atol=1e-5)
    shifted = apply(aug.warp, image, [0.5] * 5 + [1])
    np.testing.assert_allclose(shifted[:, :-2], image[:, 2:], atol=1e-5)


def test_blur_matches_scipy_away_from_the_edges():
    image = np.tile(IMAGE, (10, 7, 1))[:112]
    expected = ndimage.gaussian_filter(image, (1, 1, 0))
    actual = apply(aug.blur, image, [0, 1])
    np.testing.assert_allclose(actual[5:-5, 5:-5], expected[5:-5, 5:-5], atol=1e-4)


@pytest.mark.parametrize(("side", "draw"), [(8, 1), (50, 0), (50, 0.99), (300, 0.6)])
def test_blur_takes_the_mean_of_what_lies_inside_the_image(side, draw):
    image = np.random.default_rng(0).random((side, side + 3, 3), np.float32)
    sigma = (0.1 + 1.9 * draw) * side / 224
    total, weight = (
        ndimage.gaussian_filter(x, (sigma, sigma, 0), mode="constant", truncate=6)
        for x in (image, np.ones_like(image))
    )
    np.testing.assert_allclose(apply(aug.blur, image, [0, draw]), total / weight, atol=1e-5)


def test_grey_and_lighting_have_their_stated_rates():
    pixels = np.tile(np.uint8([200, 100, 50]), (2000, 1, 1, 1))

    def colours(op):
        result = np.asarray(augment(keys(2000), pixels, (op,), jnp.float32))
        return result[:, 0, 0] * np.array(aug.IMAGENET.deviation) + aug.IMAGENET.mean

    assert np.mean(np.ptp(colours("grey"), axis=1) < 1e-5) == pytest.approx(0.2, abs=0.03)
    variances = np.linalg.eigvalsh(np.cov(colours("lighting").T))
    np.testing.assert_allclose(variances**0.5, [0.00045, 0.00188, 0.02175], rtol=0.1)


def test_random_ops_without_colour_always_act_and_keep_the_hue():
    red = np.tile(IMAGES[0, ..., :1], (32, 14, 10, 1)) * np.uint8([1, 0, 0])
    result = np.asarray(augment(keys(32), red, ("random_ops_no_colour",), jnp.float32))
    result = result * np.array(aug.IMAGENET.deviation) + aug.IMAGENET.mean
    np.testing.assert_allclose(result[..., 1], result[..., 2], atol=1e-5)
    assert np.mean(np.abs(result - red / 255).max(axis=(1, 2, 3)) > 0.01) > 0.85
