import io
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from scipy import ndimage
from sklearn.datasets import load_digits

from benchmarks.planted_copies import KINDS, plant
from fopro_jax.copies import alignment, candidates, keypoints, search
from fopro_jax.copies.fingerprints import are_copies, fingerprints
from fopro_jax.copies.holding_out import alike_by_nature, hold_out
from fopro_jax.copies.keypoints import TURNS, turn_images
from fopro_jax.copies.search import NO_GROUP, group_copies
from fopro_jax.copies.sketches import SKETCH, Sketches, sketch
from fopro_jax.data.picture import Picture
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import open_images
from fopro_jax.formats import piles
from fopro_jax.formats.disk_rows import DiskRows


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def sketches(files):
    return np.frombuffer(b"".join(sketch(Picture(file)) for file in files), SKETCH)


def scene(seed, width=200, height=150):
    """Detail at several scales, as a photo has."""
    rng = np.random.default_rng(seed)
    waves = sum(
        sigma * ndimage.gaussian_filter(rng.standard_normal((height, width, 3)), (sigma, sigma, 1))
        for sigma in (2, 4, 8)
    )
    return Image.fromarray(np.uint8((128 + 45 * waves / waves.std()).clip(0, 255)))


def written_on(image, text, at, ink="white"):
    image = image.copy()
    ImageDraw.Draw(image).text(at, text, ink, ImageFont.load_default(16), anchor="mm")
    return image


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_copy_of_a_photo_is_found(shared, kind):
    web, rng = open_images(shared("clothing") / "web"), np.random.default_rng(0)
    files = [web.read(row) for row in range(0, len(web), 15)]
    copies = [plant(file, kind, rng) for file in files]
    rows = sketches(files + copies)
    originals, planted = group_copies(rows).reshape(2, -1)
    found = (planted == originals) & (originals != NO_GROUP)
    is_whole = kind in ("resized", "mirrored", "turned")
    is_adjusted = kind in ("tilted", "brightened")
    assert found.mean() >= (0.97 if is_whole else 0.55 if is_adjusted else 0.85)
    assert len(set(originals[found].tolist())) == found.sum()

    known, queries = fingerprints(rows[: len(files)]), rows[len(files) :]
    assert are_copies(queries, known).mean() >= (0.97 if is_whole else 0.5)
    assert not are_copies(queries[::2], known[1::2]).any()


def test_edited_copies_join_their_original_and_no_other():
    image = scene(0)
    edits = [
        *(image.transpose(turn) for turn in Image.Transpose),
        ImageOps.mirror(image).resize((128, 128)),
        image.crop((40, 0, 200, 115)),
        image.crop((0, 0, 125, 150)).rotate(90, expand=True),
        ImageOps.pad(image, (180, 180), color="white"),
        written_on(image, "example.com", (100, 75)),
        written_on(ImageOps.expand(image, (0, 0, 0, 24)), "a caption", (100, 162)),
    ]
    known = sketches([encoded(scene(seed), "PNG") for seed in (1, 0, 2)])
    queries = sketches([encoded(edit, quality=70) for edit in (*edits, scene(3))])
    expected = [*[1] * len(edits), NO_GROUP]
    leaders = group_copies(np.concatenate([known, queries]))
    assert leaders.tolist() == [NO_GROUP, 1, NO_GROUP, *expected]
    *by_fingerprint, stranger = are_copies(queries, fingerprints(known))
    assert all(by_fingerprint[:8]) and sum(by_fingerprint[8:]) >= 4 and not stranger


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x.rotate(8, Image.BILINEAR),
        lambda x: x.rotate(-4, Image.BICUBIC, fillcolor="white").resize((160, 120)),
        lambda x: ImageEnhance.Brightness(x).enhance(1.2),
        lambda x: ImageEnhance.Contrast(x).enhance(0.8),
        lambda x: x.point(lambda level: level + 25),
        lambda x: ImageEnhance.Brightness(ImageOps.mirror(x).rotate(6, Image.BILINEAR)).enhance(
            0.8
        ),
    ],
)
def test_augmented_copies_join_their_original_and_no_other(edit):
    known = sketches(encoded(scene(seed)) for seed in range(3))
    queries = sketches(encoded(edit(scene(seed))) for seed in range(1, 4))
    leaders = group_copies(np.concatenate([known, queries]))
    assert leaders.tolist() == [NO_GROUP, 1, 2, 1, 2, NO_GROUP]
    assert are_copies(queries, fingerprints(known)).tolist() == [True, True, False]


def test_copies_that_hashing_misses_among_many_are_found_among_a_few(monkeypatch):
    match = candidates.matching_keypoints
    monkeypatch.setattr(candidates, "matching_keypoints", lambda x: match(x) if len(x) < 3 else ())
    rows = sketches(map(encoded, [scene(30), scene(31), scene(31).rotate(8, Image.BILINEAR)]))
    assert group_copies(rows).tolist() == [NO_GROUP] * 3
    assert group_copies(rows, closely=range(1, 3)).tolist() == [NO_GROUP, 1, 1]


def test_only_classes_that_mostly_resemble_others_are_alike_by_nature():
    pairs = [(label, 1 + k, f"{label} {k}") for label in (0, 1) for k in range(3)]
    dead_links = [(label, 9, "placeholder") for label in (2, 3) for _ in range(9)]
    own = [(label, NO_GROUP, str(label)) for label in range(4)]
    labels, leaders, contents = map(np.array, zip(*pairs, *own, *dead_links, strict=True))
    of_tests = [1, 9, NO_GROUP]
    roster = Roster.create(labels, labels[:0], 4)
    is_alike, in_scene = alike_by_nature(np.append(leaders, of_tests), roster, contents)
    assert is_alike.tolist() == [*(labels < 2), True, False, False]
    assert np.flatnonzero(in_scene).tolist() == [*range(len(pairs)), len(labels)]


def test_crops_are_found_across_the_piles_of_a_search_on_disk(monkeypatch):
    monkeypatch.setattr(candidates, "PICTURES_IN_MEMORY", 5)
    monkeypatch.setattr("fopro_jax.copies.sketches.PICTURES_IN_MEMORY", 5)
    monkeypatch.setattr(piles, "_MOST_IN_MEMORY", 1)
    scenes = [scene(seed) for seed in range(12)]
    rows = sketches(map(encoded, [*scenes, *(one.crop((20, 0, 200, 130)) for one in scenes)]))
    assert group_copies(DiskRows.collect([rows], (), SKETCH)).tolist() == [*range(12)] * 2


def test_groups_are_cached_only_for_the_same_sketches():
    rows = sketches(encoded(scene(seed)) for seed in (20, 21, 20))
    with mock.patch.object(search, "_group", wraps=search._group) as group:
        found = [group_copies(rows[order]).tolist() for order in ([0, 1, 2], [1, 0, 2], [0, 1, 2])]
    assert found == [[0, NO_GROUP, 0], [NO_GROUP, 1, 1], [0, NO_GROUP, 0]]
    assert group.call_count == 2


def test_keypoints_rest_on_the_determinant_of_the_hessian():
    levels = np.random.default_rng(0).random((8, 9, 12), np.float32)
    yy, xx = (ndimage.correlate1d(levels, [1, -2, 1], axis) for axis in (1, 2))
    xy = np.gradient(np.gradient(levels, axis=1), axis=2)
    expected = (yy * xx - xy**2) * keypoints._SIGMAS[:, None, None] ** 4
    np.testing.assert_allclose(keypoints._blobness(levels), expected[:, 1:-1, 1:-1], atol=2e-3)


def test_a_shared_backdrop_makes_no_copies():
    def with_object(seed, side):
        image = scene(0)
        image.paste(scene(seed, side, side), (80, 50))
        return image

    red, green, blue = scene(0).split()
    images = [
        scene(0),
        with_object(1, 24),
        with_object(2, 60),
        Image.merge("RGB", (blue, green, red)),
        scene(0).rotate(40),
        scene(0).crop((0, 0, 100, 75)),
    ]
    assert (group_copies(sketches(map(encoded, images))) == NO_GROUP).all()


@pytest.mark.parametrize("side", [32, 200])
def test_a_turned_glyph_is_another_glyph(side):
    glyph = Image.new("L", (side, side), 255)
    font = ImageFont.load_default(side * 0.7)
    ImageDraw.Draw(glyph).text((side / 2, side / 2), "6b", 0, font, anchor="mm")
    files = [encoded(image, "PNG") for image in (glyph, glyph.rotate(180), ImageOps.mirror(glyph))]
    rows = sketches(files)
    assert (group_copies(rows) == NO_GROUP).all()
    assert not are_copies(rows[1:], fingerprints(rows[:1])).any()


def test_turns_move_cells_as_they_move_places():
    cells = np.arange(9).reshape(1, 3, 3)
    for turn, matrix in enumerate(TURNS):
        for place in np.ndindex(3, 3):
            moved = matrix @ np.subtract(place, 1) + 1
            assert turn_images(cells, turn)[0, *moved] == cells[0, *place]


def test_alignment_recovers_a_crop_from_a_rough_guess():
    whole, part = sketches(encoded(x, "PNG") for x in (scene(0), scene(0).crop((30, 6, 190, 126))))
    shift = np.array([66 / 150, 110 / 200]) - 0.5
    overlap, *_ = alignment.align(part, whole, np.array([0.83, 0.78]), shift + 0.015)
    expected = 0.8 * overlap.boxes[0] + shift[:, None]
    np.testing.assert_allclose(overlap.boxes[1], expected, atol=0.002)


def test_hashing_finds_nearly_all_the_pairs_that_brute_force_does():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((1000, 24)) + 0.15 * rng.standard_normal((2, 1000, 24))
    queries, known = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
    close = queries @ known.T > 0.93
    found = candidates.close_pairs(np.vstack([queries, known]), 0.93, 2, 10) - [[0], [1000]]
    assert close[*found].all() and found.shape[1] > 0.95 * close.sum() > 900


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (5000, 3), (63, 64)])
def test_any_shape_has_a_sketch_that_matches_its_own(size):
    rows = sketches(encoded(scene(0).resize(size), kind) for kind in ("PNG", "BMP"))
    assert group_copies(rows).tolist() == [0, 0]


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_handwritten_digits_are_not_copies(kind):
    digits = (load_digits().images[:600] * 15).astype(np.uint8)
    files = [encoded(Image.fromarray(digit).resize((32, 32)), kind) for digit in digits]
    rows = sketches(files)
    assert (group_copies(rows) == NO_GROUP).all()
    assert not are_copies(rows[::2], fingerprints(rows[1::2])).any()


def test_product_shots_that_differ_in_one_detail_are_not_copies():
    def product(badge):
        image = Image.new("RGB", (320, 320), "white")
        ImageDraw.Draw(image).ellipse((40, 60, 280, 260), "#777")
        ImageDraw.Draw(image).rectangle((150, 150, 175, 175), badge)
        return image

    # The red and the green badge are as bright as the product.
    images = [product(badge) for badge in ("#777", "white", "#e04848", "#30a830")]
    files = [*map(encoded, images), encoded(images[2].resize((200, 200)), "WEBP")]
    assert group_copies(sketches(files)).tolist() == [NO_GROUP, NO_GROUP, 2, NO_GROUP, 2]


def test_blank_images_match_by_colour_and_unreadable_files_match_nothing():
    files = [encoded(Image.new("RGB", (80, 80), colour)) for colour in ("red", "blue", "red")]
    rows = np.concatenate([np.zeros(2, SKETCH), sketches(files)])
    assert group_copies(rows).tolist() == [NO_GROUP, NO_GROUP, 2, NO_GROUP, 2]
    assert group_copies(rows[:2]).tolist() == [NO_GROUP] * 2
    assert len(group_copies(rows[:0])) == 0
    assert are_copies(rows, fingerprints(rows[:3])).tolist() == [False, False, True, False, True]
    assert not are_copies(rows, fingerprints(rows[:0])).any()


def test_thousands_of_copies_make_one_group_from_few_comparisons():
    rng, rows = np.random.default_rng(0), np.zeros(6000, SKETCH)
    rows["size"], rows["noise"] = 100, np.inf
    rows["luma"] = np.kron(rng.integers(250, size=(6000, 8, 8)), np.ones((6, 6)))
    rows["luma"][::2] = rows["luma"][0] + rng.integers(3, size=(3000, 48, 48))
    assert group_copies(rows).tolist() == [0, NO_GROUP] * 3000
    every = Sketches.whole(rows)
    assert next(candidates.similar_outlines(every)).shape[1] < 50 * 3000


def test_a_stored_fingerprint_keeps_its_meaning():
    """Models hold these numbers. If they must change, so must FINGERPRINT_RECIPE."""
    (one,) = fingerprints(sketches([encoded(scene(0), "PNG")]))
    stored = np.array([0xC7E491394A03CEE7, 0x21C7039F5A16290B], np.uint64)
    assert np.bitwise_count(one["hash"] ^ stored).sum() <= 4


def test_a_class_of_nothing_but_leaks_still_trains():
    labels = np.array([0, 1, 1])
    leaders = np.array([0, 1, NO_GROUP, 0, 1])
    roster = Roster.create(labels, labels[:0], 2)
    _, copies = hold_out(leaders, roster, np.ones(3, bool), ["p", "q"], ("x", "y"))
    assert (copies.leaks, list(copies.held_out)) == ({0: "p", 1: "q"}, [1])
