import io
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from fopro_jax.data import bit_depth, images
from fopro_jax.data.budget import Budget
from fopro_jax.data.folders import find_images
from fopro_jax.data.images import UnreadableImage, decode_image, split_batch, to_rgb
from fopro_jax.errors import FoproError

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM"]


def photo(width=64, height=48):
    coarse = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image, format, **options):
    if format == "HEIF":  # We have no encoder. These are photo() with each test's options.
        name = "turned" if "exif" in options else "profile" if options else "plain"
        return (Path(__file__).parents[1] / f"fixtures/heic/{name}.heic").read_bytes()
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_loads_whole_and_is_refused_when_cut_off(format):
    data = encode(photo(), format)
    assert distance(decode_image(data), photo()) < 8
    with pytest.raises(UnreadableImage, match="cut off"):
        decode_image(data[: len(data) * 3 // 4], min_side=8)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_exif_rotation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(photo().transpose(Image.Transpose.ROTATE_90), format, exif=exif.tobytes())
    assert distance(decode_image(data), photo()) < 8
    assert distance(to_rgb(Image.open(io.BytesIO(data))), photo()) < 8


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("exif", [b"Exif\0\0junk", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
def test_damaged_exif_does_not_lose_the_photo(exif):
    assert distance(decode_image(encode(photo(), "JPEG", exif=exif)), photo()) < 8


@pytest.mark.parametrize("mode", ["CMYK", "LAB"])
def test_other_colour_spaces(mode):
    assert distance(decode_image(encode(photo().convert(mode), "TIFF")), photo()) < 3


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# The same, but for the names of its red and blue primaries.
SWAPPED = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_colour_profile_is_applied_once(format):
    data = encode(Image.fromarray(np.asarray(photo())[..., ::-1]), format, icc_profile=SWAPPED)
    assert distance(decode_image(data), photo()) < 8
    assert distance(to_rgb(Image.open(io.BytesIO(data))), photo()) < 8
    assert distance(to_rgb(decode_image(data)), photo()) < 8


@pytest.mark.parametrize("profile", [SRGB, SWAPPED[:200], b"junk"], ids=["sRGB", "cut", "junk"])
def test_an_ordinary_or_damaged_profile_changes_nothing(profile):
    assert distance(decode_image(encode(photo(), "PNG", icc_profile=profile)), photo()) == 0


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_200_megapixel_photo_loads():
    data = encode(Image.new("L", (16320, 12240), 90), "JPEG")
    assert decode_image(data, min_side=224).getpixel((0, 0)) == (90, 90, 90)


@pytest.mark.parametrize(
    ("mode", "options"),
    [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0}), ("I;16", {"transparency": 0})],
)
def test_transparency_is_white(mode, options):
    image = decode_image(encode(Image.new(mode, (4, 4)), "PNG", **options))
    assert image.getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled(format):
    image = Image.fromarray(np.array([[0, 100 * 257, 65535]], np.uint16))
    assert np.asarray(decode_image(encode(image, format)))[0, :, 0].tolist() == [0, 100, 255]


def deep_png(values):
    """uint16 [H, W, 3 or 4], which Pillow cannot write."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    )


def deep_tiff(values, compressed):
    """uint16 [H, W, 3], likewise."""
    height, width, _ = values.shape
    pixels = values.astype("<u2").tobytes()
    pixels = zlib.compress(pixels) if compressed else pixels
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2}
    tags |= {273: 8 + 2 + 9 * 12 + 4, 277: 3, 278: height, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, 9) + entries + bytes(4) + pixels


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("brightness", [1, 0.3])
def test_fewer_bits_in_a_16_bit_file_get_their_full_range(bits, brightness, monkeypatch):
    monkeypatch.setattr(bit_depth, "_STRIP_PIXELS", 200)
    expected = np.asarray(photo()) * brightness
    values = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint16)
    opaque = [np.dstack([values, np.full_like(values[..., 0], a)]) for a in (2**bits - 1, 65535)]
    files = [*map(deep_png, [values, *opaque]), deep_tiff(values, False), deep_tiff(values, True)]
    for image in [*map(decode_image, files), *map(to_rgb, [values, *opaque])]:
        assert distance(image, expected) < 0.6
    for format in ("PNG", "TIFF", "PPM"):
        grey = decode_image(encode(Image.fromarray(values[..., 0]), format))
        assert distance(grey, expected[..., :1]) < 0.6


def test_a_dark_picture_stretched_from_8_bits_stays_dark():
    dark = np.asarray(photo()) // 10
    assert distance(decode_image(deep_png(dark * np.uint16(257))), dark) == 0


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16"])
def test_a_huge_image_goes_by_strips_to_the_same_picture(mode, monkeypatch):
    image, exif = photo(), Image.Exif()
    exif[0x0112] = 6
    if mode == "I;16":
        image = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * 4)
    elif mode == "RGBA":
        image.putalpha(image.convert("L"))
    data = encode(
        image.convert(mode), "PNG", exif=exif.tobytes(), icc_profile=SWAPPED * (mode != "I;16")
    )
    whole = decode_image(data, min_side=12)
    monkeypatch.setattr(images, "_HUGE_PIXELS", 1000)
    monkeypatch.setattr(bit_depth, "_STRIP_PIXELS", 600)
    assert whole.size == (48, 64) and distance(decode_image(data), whole) == 0
    assert distance(decode_image(data, min_side=12), whole.reduce(4)) == 0


@pytest.mark.parametrize(("budget", "most"), [(2 * 64 * 48, 2), (100, 1)])
def test_threads_decode_only_so_many_pixels_at_once(budget, most, monkeypatch):
    inside, counts, together = [], [], threading.Barrier(most, timeout=30)

    def flatten(image):
        inside.append(None)
        together.wait()
        time.sleep(0.005)  # Gives any thread that should be waiting its chance to come in.
        counts.append(len(inside))
        together.wait()
        inside.pop()

    monkeypatch.setattr(images, "_DECODING", Budget(budget))
    monkeypatch.setattr(images, "_flatten", flatten)
    with pytest.raises(UnreadableImage):  # This one must give its share back.
        decode_image(encode(photo(), "PNG")[:200])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(decode_image, [encode(photo(), "PNG")] * 8))
    assert set(counts) == {most}


def test_an_animation_gives_its_first_frame():
    first, second = (Image.new("RGB", (4, 4), colour) for colour in ("red", "blue"))
    data = encode(first, "GIF", save_all=True, append_images=[second])
    assert decode_image(data).getpixel((0, 0)) == (255, 0, 0)


@pytest.mark.parametrize(("min_side", "size"), [(None, 480), (241, 480), (240, 240), (100, 120)])
def test_reduced_decoding_keeps_the_short_side(min_side, size):
    assert decode_image(encode(photo(640, 480), "JPEG"), min_side).height == size


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty file"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 4 4\n", "not a supported format"),
    ],
)
def test_reasons(data, reason):
    with pytest.raises(UnreadableImage, match=reason):
        decode_image(data)


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [15_900, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = encode(photo(), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(UnreadableImage, match="larger than"):
        decode_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP"])
def test_damaged_bytes_give_a_picture_or_a_reason(format):
    rng, original = np.random.default_rng(0), encode(photo(), format)
    for _ in range(50):
        data = np.frombuffer(original, np.uint8).copy()
        data[rng.integers(12, len(data), 3)] = rng.integers(0, 256, 3)
        try:
            assert decode_image(data.tobytes()).mode == "RGB"
        except UnreadableImage as reason:
            assert str(reason)


def test_arrays_of_any_usual_type_agree():
    pixels = np.asarray(photo())
    opaque = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    for array in (pixels / 255, pixels * 1.0, pixels.tolist(), pixels * np.uint16(257), opaque):
        np.testing.assert_array_equal(to_rgb(array), pixels)
    np.testing.assert_array_equal(to_rgb(pixels[..., :1]), pixels[..., [0, 0, 0]])


@pytest.mark.parametrize(
    "array", [np.zeros((5, 8, 8)), np.full((8, 8), -2.0), np.full((8, 8), np.nan), "cat.jpg"]
)
def test_arrays_that_are_not_pictures_are_refused(array):
    with pytest.raises(FoproError):
        to_rgb(array)


def test_a_batch_splits_into_its_images_wherever_the_channels_are():
    pixels = np.asarray(photo())
    first, grey = pixels.transpose(2, 0, 1), pixels[..., 0]
    for array, count in [(pixels, 1), (first, 1), ([pixels] * 3, 3), ([first] * 4, 4)]:
        np.testing.assert_array_equal(
            [*map(to_rgb, split_batch(np.array(array)))], [pixels] * count
        )
    for array, count in [(grey, 1), ([grey], 1), ([grey] * 5, 5), ([[grey]] * 3, 3)]:
        images = np.array([*map(to_rgb, split_batch(np.array(array)))])
        np.testing.assert_array_equal(images[..., 1], [grey] * count)
    with pytest.raises(FoproError, match="one RGBA image or four"):
        split_batch(np.array([grey] * 4))


def test_real_files_load_and_their_orientations_agree(shared):
    files = find_images([shared("messy")])
    images = {file.name: decode_image(file.read_bytes(), 64) for file in files}
    assert len(files) == 267
    for orientation in (3, 6, 8):
        assert distance(images[f"Landscape_{orientation}.jpg"], images["Landscape_1.jpg"]) < 5
    for name in ("hopper.Lab.tif", "hopper.avif", "hopper.gif"):
        assert distance(images[name], images["hopper.png"]) < 10
    assert distance(images["pil_sample_cmyk.jpg"], images["pil_sample_rgb.jpg"]) < 10
