import dataclasses
import os
import pickle

import numpy as np
import pytest
from PIL import Image

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.sources import open_images
from fopro_jax.errors import FoproError
from fopro_jax.formats.name_maps import class_key


@pytest.fixture
def pets(tmp_path):
    for name in ("cat", "hot_dog"):
        (tmp_path / name).mkdir()
        for index in range(8):
            Image.new("L", (4, 4), index).save(tmp_path / name / f"{index}.png")
    return open_images(tmp_path)


def test_class_key():
    assert class_key("Caf\u00e9 au_lait ") == class_key("CAFE\u0301  AU LAIT")
    assert class_key("caf\u00e9") != class_key("cafe")


def test_classes_match_by_name_and_carry_their_weights(pets):
    weighted = dataclasses.replace(pets, class_weights=np.float32([2, 3]))
    matched = weighted.with_classes(["Hot Dog", "bird", "CAT"])
    assert matched.labels.tolist() == [2] * 8 + [0] * 8
    assert matched.labels.dtype == np.int32
    assert matched.class_weights.tolist() == [3, 1, 2]


def test_an_extra_class_is_named(pets):
    with pytest.raises(FoproError, match=r"'cat'.*closest.*'cats'"):
        pets.with_classes(["cats", "hot_dog"])


def test_ambiguous_names_are_both_given_unless_one_is_exact(pets):
    with pytest.raises(FoproError, match="'Cat' or 'CAT'"):
        pets.with_classes(["Cat", "CAT", "hot_dog"])
    with pytest.raises(FoproError, match="'cat' and 'Cat'"):
        dataclasses.replace(pets, class_names=("cat", "Cat")).with_classes(["cat"])
    assert pets.with_classes(["Cat", "cat", "hot_dog"]).labels[0] == 1


def test_shots_are_the_first_readable_files(pets, caplog):
    pets.file(0).write_bytes(b"")
    assert pets.shots(2).paths == ["cat/1.png", "cat/2.png", "hot_dog/0.png", "hot_dog/1.png"]
    assert "cat/0.png: empty file" in caplog.text
    assert [len(pets.shots(k)) for k in (0, 100, None)] == [0, 15, 15]


@pytest.mark.parametrize(
    ("broken", "message"),
    [(range(8), "all the photos of 'cat'"), ([*range(7), 8, 9], "9 of the 16 photos")],
)
def test_shots_that_are_largely_unreadable_are_refused(pets, broken, message):
    for index in broken:
        pets.file(index).write_bytes(b"")
    with pytest.raises(FoproError, match=f"{message}.*cat/0.png: empty file"):
        pets.shots(None)


def test_seeded_shots_are_nested_and_follow_the_seed(pets):
    draws = [frozenset(pets.shots(2, seed).paths) for seed in range(5)]
    assert len(set(draws)) > 1
    for seed, draw in enumerate(draws):
        assert set(pets.shots(1, seed).paths) < draw < set(pets.shots(4, seed).paths)


def test_the_signature_follows_files_labels_and_names(pets):
    before = pets.signature()
    assert open_images(pets.origin).signature() == before
    assert pets.take(np.arange(15)).signature() != before
    assert pets.with_classes(["hot_dog", "cat"]).signature() != before
    os.utime(pets.file(3), (1, 1))
    assert pets.signature() != before


def test_a_subset_survives_pickling(pets):
    subset = pickle.loads(pickle.dumps(pets.take(pets.labels == 1)))
    assert subset.read(2) == pets.file(10).read_bytes()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_files_that_change_after_indexing_are_unreadable(pets):
    pets.file(0).unlink()
    pets.file(1).unlink()
    os.mkfifo(pets.file(1))
    os.truncate(pets.file(2), 2**30)
    for index, reason in enumerate(["missing file", "not a regular file", "larger than"]):
        with pytest.raises(UnreadableImage, match=reason):
            pets.read(index)
