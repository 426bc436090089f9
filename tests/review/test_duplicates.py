import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.datasets import load_digits

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import open_images
from fopro_jax.review import duplicates
from fopro_jax.review.copies import sort_copies
from fopro_jax.review.duplicates import NO_GROUP, SKETCH, group_copies, sketch


def encoded(image, kind="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def sketches(files):
    return np.frombuffer(b"".join(map(sketch, files)), SKETCH)


def test_resized_and_recompressed_photos_are_found(shared):
    web, rng = open_images(shared("clothing") / "web"), np.random.default_rng(0)
    files = [web.read(row) for row in range(0, len(web), 11)]
    copies = []
    for file in files:
        image, scale = Image.open(io.BytesIO(file)), rng.uniform(0.5, 1.5)
        image = image.resize((round(image.width * scale), round(image.height * scale)))
        copies.append(encoded(image, quality=int(rng.integers(40, 95))))
    originals, planted = group_copies(sketches(files + copies)).reshape(2, -1)
    assert np.mean((planted == originals) & (originals != NO_GROUP)) >= 0.95
    assert len(set(originals.tolist())) >= 0.95 * len(files)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_handwritten_digits_are_not_copies(kind):
    digits = (load_digits().images[:600] * 15).astype(np.uint8)
    files = [encoded(Image.fromarray(digit).resize((32, 32)), kind) for digit in digits]
    assert (group_copies(sketches(files)) == NO_GROUP).all()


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


def test_thousands_of_copies_make_one_group_from_few_comparisons():
    rng, rows = np.random.default_rng(0), np.zeros(6000, SKETCH)
    rows["size"], rows["noise"] = 100, np.inf
    rows["luma"] = np.kron(rng.integers(250, size=(6000, 8, 8)), np.ones((4, 4)))
    rows["luma"][::2] = rows["luma"][0] + rng.integers(3, size=(3000, 32, 32))
    assert group_copies(rows).tolist() == [0, NO_GROUP] * 3000
    assert duplicates._likely_pairs(rows["luma"]).shape[1] < 50 * 3000


def test_a_class_of_nothing_but_leaks_still_trains():
    labels = np.array([0, 1, 1])
    web = ImageSet(paths="abc", labels=labels, class_names=("x", "y"), origin="web", store=None)
    leaders = np.array([0, 1, NO_GROUP, 0, 1])
    copies = sort_copies(leaders, Roster.create(labels, labels[:0], 2), ["p", "q"], web)
    assert (copies.leaks, list(copies.held_out)) == ({0: "p", 1: "q"}, [1])
