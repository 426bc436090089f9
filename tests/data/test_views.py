import numpy as np
import pytest
from PIL import Image

from fopro_jax.data.resizing import Cut, resize
from fopro_jax.data.views import FIXED_VIEWS, FixedView, decode_side, random_box, random_cut


def random_views(image, size, count, min_area, flip):
    rng = np.random.default_rng(0)
    cuts = [random_cut(*image.size, rng, min_area, flip) for _ in range(count)]
    return np.array(resize(image, cuts, size, "bilinear"))


def test_the_centre_view_equals_resize_then_crop():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8))
    expected = image.resize((96, 64), Image.Resampling.BICUBIC).crop((20, 4, 76, 60))
    found = FixedView("centre", 56, 0.875).of(image)
    np.testing.assert_allclose(found, np.asarray(expected, int), atol=1)


def test_random_boxes_cover_their_range_and_stay_inside():
    rng = np.random.default_rng(0)
    left, top, right, bottom = np.array([random_box(90, 80, rng, 0.2) for _ in range(2000)]).T
    area, aspect = (right - left) * (bottom - top) / 7200, (right - left) / (bottom - top)
    assert min(left.min(), top.min()) >= 0 and right.max() <= 90 and bottom.max() <= 80
    assert 0.2 <= area.min() < 0.21 and area.max() > 0.95
    assert 3 / 4 <= aspect.min() < 0.76 and 1.32 < aspect.max() <= 4 / 3


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 2)])
def test_any_shape_gives_a_view(shape):
    image = Image.new("RGB", shape, (1, 2, 3))
    (random,) = random_views(image, 8, 1, min_area=0.8, flip=True)
    for view in (random, *(FixedView(name, 8, 0.875).of(image) for name in FIXED_VIEWS)):
        np.testing.assert_array_equal(view, np.tile(np.uint8([1, 2, 3]), (8, 8, 1)), strict=True)


@pytest.mark.parametrize(("flip", "share"), [(False, 0), (True, 0.5)])
def test_flips(flip, share):
    ramp = Image.linear_gradient("L").transpose(Image.Transpose.TRANSPOSE).convert("RGB")
    views = random_views(ramp, 4, 200, min_area=0.5, flip=flip)
    assert np.mean(views[:, 0, 0, 0] > views[:, 0, -1, 0]) == pytest.approx(share, rel=0.2)


def test_the_mirror_view_is_the_centre_view_reversed():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8))
    centre, mirror = (FixedView(name, 9, 1.0).of(image) for name in ("centre", "mirror"))
    np.testing.assert_array_equal(mirror, centre[:, ::-1], strict=True)


@pytest.mark.parametrize("resampling", ["bilinear", "bicubic"])
def test_the_fast_resize_gives_nearly_pillows_pixels_and_the_other_exactly(resampling, monkeypatch):
    rng, differing = np.random.default_rng(0), []
    for _ in range(200):
        width, height, size = rng.integers(1, 120, 3).tolist()
        # Mid tones, since Pillow does a tall image's passes in the other order, and each one clips.
        image = Image.fromarray(rng.integers(64, 192, (height, width, 3), np.uint8))
        cuts = [Cut(random_box(width, height, rng, 0.05), mirrored) for mirrored in (False, True)]
        kind = Image.Resampling[resampling.upper()]
        pillow = np.array([image.resize((size, size), kind, cut.box) for cut in cuts])
        pillow[1] = pillow[1, :, ::-1]
        fast = resize(image, cuts, size, resampling)
        with monkeypatch.context() as patch:
            patch.setattr("fopro_jax.data.resizing._HAS_FAST_RESIZER", False)
            slow = resize(image, cuts, size, resampling)
        np.testing.assert_array_equal(slow, pillow)
        np.testing.assert_allclose(fast, pillow.astype(int), atol=2)
        differing.append(np.mean(fast != pillow))
    assert np.median(differing) < 0.01


def test_decode_side():
    assert [decode_side(224, area) for area in (1, 0.875**2, 0.25)] == [224, 256, 448]


@pytest.mark.parametrize(("width", "left", "right"), [(12, 0, 12), (16, 2, 14), (36, 6, 30)])
def test_the_trimmed_view_cuts_off_at_most_a_third(width, left, right):
    pixels = np.random.default_rng(0).integers(0, 256, (12, width, 3), np.uint8)
    for turn in (np.asarray, np.rot90):
        found = FixedView("trimmed", 8, 1.0).of(Image.fromarray(turn(pixels)))
        expected = FixedView("whole", 8, 1.0).of(Image.fromarray(turn(pixels[:, left:right])))
        np.testing.assert_array_equal(found, expected)
