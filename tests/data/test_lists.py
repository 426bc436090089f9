import random

import pytest

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.sources import open_images
from fopro_jax.errors import FoproError

SAMPLES = [
    ("l.txt", "a.jpg 10\nsub/b c.jpg 2\n", ["10", "2"]),
    ("l.txt", "\ufeff./a.jpg\t10\r\n\r\n# note\r\nsub\\b c.jpg  2 \r\na.jpg 10", ["10", "2"]),
    ("l.txt", "a.jpg: 0\nsub/b c.jpg: 1\n", ["0", "1"]),
    ("l.txt", "a.jpg@Jet 100\nsub/b c.jpg@737-200\n", ["Jet 100", "737-200"]),
    ("l.txt", "a.jpg n01\nsub/b c.jpg Cessna 172\n", ["n01", "Cessna 172"]),
    ("l.txt", 'a.jpg {"label":1}\nsub/b c.jpg {"conf_score": 1.0, "label": 0}\n', ["1", "0"]),
    ("l.txt", "path,label\na.jpg,cat\nsub/b c.jpg,dog\n", ["cat", "dog"]),
    ("l.csv", 'Class;n;File name\n"a;b";1;a.jpg\n;;\ndog ;2;sub/b c.jpg\n', ["a;b", "dog"]),
    ("l.csv", "a.jpg,1.0\nsub/b c.jpg,0.0\n", ["1", "0"]),
]


@pytest.fixture
def listed(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"picture")

    def open_text(text, name="l.txt", **options):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        return open_images(tmp_path / name, **options)

    return open_text


def named(images):
    return [images.class_names[label] for label in images.labels]


@pytest.mark.parametrize(("name", "text", "labels"), SAMPLES)
def test_each_form(listed, name, text, labels):
    images = listed(text, name)
    assert images.paths == ["a.jpg", "sub/b c.jpg"]
    assert named(images) == labels
    assert images.read(0) == b"picture"


def test_an_at_sign_in_a_file_name(listed):
    assert listed("b.png@2x.png 1\na.jpg 0\n").paths == ["b.png@2x.png", "a.jpg"]


def test_a_name_that_the_locale_cannot_spell_is_unreadable(listed):
    images = listed("a.jpg 0\nb.jpg 1\n")
    name = "\ud800.jpg"  # To UTF-8 what an accent is to an ASCII locale.
    assert images.store.stamp([name]) == "missing"
    with pytest.raises(UnreadableImage, match="locale"):
        images.store.read(name)


def test_integer_labels(listed):
    text = "a.jpg 2\nb.jpg 10\n"
    assert listed(text).class_names == ("2", "10")
    assert named(listed(text, class_names=list("abcdefghijk"))) == ["c", "k"]
    assert named(listed(text, class_names=["002", "010", "1"])) == ["002", "010"]
    assert named(listed("a.jpg@1\n", class_names=["0", "x", "1"])) == ["1"]
    with pytest.raises(FoproError, match=r"label 10.*0 to 2"):
        listed(text, class_names=list("abc"))


def test_a_class_takes_the_weight_on_its_last_line(listed):
    lines = [("a", 1, 2), ("b", 0, 0.5), ("c", 1, 1.25)]
    text = "".join(f'{p}.jpg {{"label": {y}, "sample_weight": {w}}}\n' for p, y, w in lines)
    assert listed(text).class_weights.tolist() == [0.5, 1.25]
    assert listed("a.jpg 0").class_weights is None


def test_paths_never_leave_the_root(listed, tmp_path):
    (tmp_path / "lists").mkdir()
    images = listed(f"../a.jpg 0\n{tmp_path.resolve()}/b.jpg 1\nc.jpg 1\n", "lists/l.txt")
    assert images.paths == ["a.jpg", "b.jpg", "lists/c.jpg"]
    assert images.read(0) == listed("a.jpg 0", "lists/l.txt", root=tmp_path).read(0) == b"picture"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "\n", "lists no images"),
        ("l.txt", "a.jpg 0\nb.jpg\n", "line 2: expected"),
        ("l.txt", "a.jpg 0\nb c.jpg\n", "line 2: expected"),
        ("l.txt", "a.jpg 0\na.jpg 1\n", "line 2.*'1' here and '0'"),
        ("l.txt", 'a.jpg {"label": 1, "sample_weight": NaN}', "line 1: expected JSON"),
        ("l.txt", "a.jpg {'label': 1}", "line 1: expected"),
        ("l.txt", "file label\na.jpg 0", "'file'.*a header"),
        ("l.csv", "path,label\na.jpg,0\nTotal,1", "'Total'.*a total"),
        pytest.param("l.txt", 'a.jpg {"label":' + "[" * 50_000, "expected JSON", id="deep"),
        pytest.param("l.txt", "a" * 70_000, "line 1: longer", id="long"),
        ("l.txt", "elsewhere.jpg 0", "Set the root"),
        ("l.txt", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("l.csv", "path,label\na.jpg,\n", "line 2: the label is empty"),
        ("l.csv", "path,label\na.jpg,caf\udce9\n", "not UTF-8"),
        ("l.csv", "foo,bar\na.jpg,cat\n", "needs a header"),
    ],
)
def test_messages(listed, name, text, message):
    with pytest.raises(FoproError, match=message):
        listed(text, name)


def test_a_damaged_list_gives_a_sound_set_or_a_message(listed):
    rng, opened = random.Random(0), 0
    pieces = [*"\"'{}[]@:;,./\\ \t\r\n\0-9\udcff\u00b2", "..", "", "null", "1e999", "9" * 30]
    for _ in range(1500):
        name, text, _ = rng.choice(SAMPLES)
        characters = list(text)
        for _ in range(rng.randint(1, 5)):
            characters[rng.randrange(len(characters))] = rng.choice(pieces)
        try:
            images = listed("".join(characters), name, class_names=rng.choice([None, ["a", "b"]]))
        except FoproError:
            continue
        opened += 1
        assert len(set(images.paths)) == len(named(images)) > 0
        assert not any(path[0] == "/" or ".." in path.split("/") for path in images.paths)
        assert images.signature()
    assert opened > 100
