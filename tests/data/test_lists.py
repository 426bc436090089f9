import random
from pathlib import PureWindowsPath

import pytest

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.list_roots import make_relative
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
    ("l.txt", "a.jpg 1.200e+01\nsub/b c.jpg \uff13\n", ["12", "3"]),
    ("l.txt", "a.jpg 1.5\nsub/b c.jpg 1.0\n", ["1.5", "1.0"]),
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


@pytest.mark.parametrize(
    ("pattern", "first", "labels"),
    [
        ("class{}", 1, range(10)),
        ("class{}", 1, range(1, 11)),
        ("class{}", 0, range(10)),
        ("{}_bird", 1, range(10)),
        ("{:03}.Bird", 1, range(1, 10)),
    ],
)
def test_numbers_that_could_mean_two_classes_need_class_folders(
    listed, tmp_path, pattern, first, labels
):
    names = [pattern.format(number) for number in range(first, first + 11)]
    text = "".join(f"{'a' * (n + 1)}.jpg {label}\n" for n, label in enumerate(labels))
    with pytest.raises(FoproError, match=r"could be .*by sorted order.*Label by class name"):
        listed(text, class_names=sorted(names))
    (tmp_path / names[0]).mkdir()
    (tmp_path / names[0] / "a.jpg").touch()
    text = "".join(f"{names[n]}/a.jpg {label}\n" for n, label in enumerate(labels))
    assert named(listed(text, class_names=sorted(names))) == names[: len(labels)]


@pytest.mark.parametrize(
    "names",
    [
        ["001.Finch", "002.Wren", "010.Gull"],
        ["n01440764", "n01443537", "n01484850"],
        ["737-200", "DC-10", "DC-3"],
        ["class1", "class2", "class3"],
    ],
)
def test_numbers_are_positions_where_nothing_says_otherwise(listed, names):
    assert named(listed("a.jpg 0\nb.jpg 1\nc.jpg 2\n", class_names=names)) == names


def test_a_rare_pair_of_labels_is_refused_among_many_classes(listed):
    labels = ["cat", "dog", "ox", "hen"] * 3 + ["cat dog"]
    with pytest.raises(FoproError, match="'cat dog' beside 'cat', 'dog'"):
        listed("".join(f"{'a' * n}.jpg {label}\n" for n, label in enumerate(labels, 1)))


def test_a_file_name_that_is_not_utf8_reads_back(listed, tmp_path):
    (tmp_path / "caf\udce9.jpg").write_bytes(b"odd")
    assert listed("path,label\ncaf\udce9.jpg,x\n", "l.csv").read(0) == b"odd"


@pytest.mark.parametrize(
    ("paths", "top", "inside"),
    [
        (["a/1.jpg"], "C:/data/lists", ["a/1.jpg"]),
        (["../a/1.jpg", "2.jpg"], "C:/data", ["a/1.jpg", "lists/2.jpg"]),
        (["c:/Data/a/1.jpg", "/data/2.jpg"], "C:/data", ["a/1.jpg", "2.jpg"]),
        (["C:/1.jpg"], "C:/", ["1.jpg"]),
        (["D:/x/a/1.jpg", "d:/x/b/2.jpg"], "D:/x", ["a/1.jpg", "b/2.jpg"]),
        (["//nas/share/a/1.jpg", "//nas/share/2.jpg"], "//nas/share/", ["a/1.jpg", "2.jpg"]),
    ],
)
def test_windows_paths(paths, top, inside):
    assert make_relative(PureWindowsPath("C:/data/lists"), paths) == (PureWindowsPath(top), inside)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["D:/1.jpg", "2.jpg"], "one drive"),
        (["D:1.jpg"], "in full"),
        (["a.jpg", "c:/DATA/A.jpg"], "two different paths"),
    ],
)
def test_windows_paths_with_no_common_folder_or_one_file_twice(paths, message):
    with pytest.raises(FoproError, match=message):
        make_relative(PureWindowsPath("C:/data"), paths)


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
        ("l.csv", "path,label\na.jpg,x\ncaf\udce9.jpg,y\n", "not UTF-8.*caf.*Windows-1252"),
        ("l.txt", "a.jpg 0\ncaf\udce9.jpg 1\n", "Windows-1252"),
        ("l.txt", "a.jpg 3 0.9\n", "line 1: expected"),
        ("l.csv", "a.jpg,cat\nb.jpg,Cat.\n", "both 'Cat.' and 'cat'"),
        ("l.csv", "a.jpg,cat\nb.jpg,#N/A\n", "missing value"),
        ("l.csv", "a.jpg,0\nb.jpg,1\nc.jpg,nan\n", "missing value"),
        ("l.csv", "a.jpg,cat\nb.jpg,hot dog\nc.jpg,ox\nd.jpg,cat|hot dog\n", "only one class"),
        ("l.csv", "a.jpg,1\nb.jpg,2\nc.jpg,3\nd.jpg,1 3\n", "only one class"),
        ("l.csv", "a.jpg,['a']\nb.jpg,['b']\nc.jpg,\"['a', 'b']\"\n", "only one class"),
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
