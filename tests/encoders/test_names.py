import numpy as np
import pytest

from fopro_jax.encoders.names import NAME_ENCODER, are_meaningful, embed_names, readable
from fopro_jax.encoders.registry import ENCODERS
from fopro_jax.errors import FoproError


def test_names_give_the_vectors_of_transformers(shared, download, monkeypatch):
    download(ENCODERS[NAME_ENCODER].repo)
    stored = np.load(shared("features/vegetables.npz"))
    names = [f"00{i}.{name.title()}" for i, name in enumerate(stored["class_names"][:4])]
    embed_names(names)[:] = 0  # A caller's change must not reach the next caller.
    monkeypatch.delattr("fopro_jax.encoders.siglip_text.embed_texts")  # They are cached by now.
    np.testing.assert_allclose(embed_names(names), stored["name_vectors"][:4, 0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("001.Black_footed_Albatross", "Black footed Albatross"),
        ("n02085620-Chihuahua", "Chihuahua"),
        ("737-800", "737-800"),
    ],
)
def test_readable(name, text):
    assert readable(name) == text


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["banded", "hot dog", "猫"], True),
        (["001.Albatross", "002.Auklet", "Cessna 172"], True),
        (["n01532829", "n01558993"], False),
        (["00000", "00001"], False),
        (["Greek_character01", "Greek_character02"], False),
    ],
)
def test_ids_are_told_from_words(names, expected):
    assert are_meaningful(names) == expected


def test_word_vectors_take_a_phrase_or_else_its_known_words(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("hot 2 0 0\nair 0 1 0\ndog 0 1 0\nhot_dog 0 0 3\n")
    expected = [[0, 0, 1], [0.5**0.5, 0.5**0.5, 0]]
    np.testing.assert_allclose(embed_names(["Hot Dog", "hot_air_balloon"], path), expected, 1e-6)
    with pytest.raises(FoproError, match="any word of 'zebra'"):
        embed_names(["dog", "zebra"], path)
