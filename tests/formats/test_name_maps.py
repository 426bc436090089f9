import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.name_maps import read_name_map, rename


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("words.txt", "# synsets\nn01532829\thouse finch, linnet\n\n00012 stop sign\n"),
        ("windows.txt", "\ufeffN01532829: house  finch\r\n12: stop sign\r\n"),
        ("bare.csv", "n01532829,house finch\n12,stop sign\n"),
        ("excel.csv", "Classes\nName;Split;WNID\nhouse finch;train;n01532829\nstop sign;test;12\n"),
        ("map.json", '{"n01532829": "house finch", "7": ["00012", "stop sign"]}'),
    ],
)
def test_every_form_reads_alike(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    renamed = rename(["n01532829", "00012", "cat"], tmp_path / name)
    assert renamed == ("house finch", "stop sign", "cat")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "n1 cat\nn1 dog", "both 'cat' and 'dog'"),
        ("a.txt", "n1", "no name for 'n1'"),
        ("a.json", "[1", "not valid JSON"),
        ("a.json", '{"n1": 3}', "must be text"),
        ("a.txt", "n2 cat", "names none of the classes 'n1'"),
        ("a.txt", "n1 caf\xe9", "Windows-1252"),
        ("a.csv", "id,name\nn1,cat\ncaf\xe9,a bar", "Windows-1252"),
        ("a.json", '{"n1": "caf\xe9"}', "Windows-1252"),
    ],
)
def test_a_faulty_map_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, "cp1252")
    with pytest.raises(FoproError, match=message):
        rename(["n1"], tmp_path / name, must_match=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "mouse a computer mouse\nmouse pad a mat for a mouse\n"),
        ("a.txt", "mouse: a computer mouse\nMouse_Pad = a mat for a mouse\ndesk lamp: a lamp"),
        ("a.txt", "id,name\nmouse,a computer mouse\nmouse pad, a mat for a mouse,\n"),
        ("a.txt", "mouse\ta computer mouse\nmouse pad\ta mat for a mouse\nmouse trap\ta trap"),
        ("a.csv", "mouse,a computer mouse\nmouse pad,a mat for a mouse\n"),
        ("a.tsv", "Folder\tPhrase\nmouse\ta computer mouse\nmouse pad\ta mat for a mouse\n"),
        (
            "a.json",
            '{"mouse": ["a computer mouse", "trackball"], "mouse pad": "a mat for a mouse"}',
        ),
    ],
)
def test_ids_and_names_may_both_hold_spaces(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    renamed = rename(["desk", "mouse", "mouse pad"], tmp_path / name)
    assert renamed == ("desk", "a computer mouse", "a mat for a mouse")


def test_classes_that_differ_only_in_case_take_their_own_names(tmp_path):
    (tmp_path / "a.txt").write_text("A capital a\na small a\n")
    assert rename(["a", "A"], tmp_path / "a.txt") == ("small a", "capital a")


def test_a_phrase_keeps_its_commas(tmp_path):
    (tmp_path / "a.txt").write_text("tomato: red, ripe tomato\n7 a small, grey mouse\n")
    assert rename(["tomato", "7"], tmp_path / "a.txt") == (
        "red, ripe tomato",
        "a small, grey mouse",
    )


@pytest.mark.parametrize("known", [[], ["dog"], ["dog", "dog sled", "sweet potato"]])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "dog\ndog sled\nsweet potato\n"),
        ("a.txt", "\ufeff# Mine\r\n dog \r\n\r\ndog sled,\r\nsweet potato"),
        ("a.csv", 'Class\n"dog"\ndog sled\n"sweet potato"\n'),
        ("a.csv", "My classes\nname;\ndog;\n;\ndog sled;\nsweet potato;\n"),
        ("a.csv", "id,name\ndog,\ndog sled,\nsweet potato\n"),
        ("a.json", '["dog", "dog sled", "sweet potato"]'),
    ],
)
def test_a_plain_list_has_a_class_a_line(tmp_path, name, text, known):
    (tmp_path / name).write_bytes(text.encode())
    listed = read_name_map(tmp_path / name, known, lists=True)
    assert list(listed.items()) == [("dog", ""), ("dog sled", ""), ("sweet potato", "")]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "red pepper\n7 up", {"red pepper": "", "7 up": ""}),
        ("a.txt", "n01 house finch, linnet\nn02 robin", {"n01": "house finch", "n02": "robin"}),
        ("a.txt", "hot dog,a sausage\nred cat", {"hot dog": "a sausage", "red cat": ""}),
        ("a.txt", "id,name\nhot dog: a sausage", {"hot dog": "a sausage"}),
        ("a.csv", "hot dog,a sausage\nbat,a club", {"hot dog": "a sausage", "bat": "a club"}),
    ],
)
def test_a_map_lists_classes_without_any_folder(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert read_name_map(tmp_path / name, lists=True) == expected
    assert read_name_map(tmp_path / name, list(expected), lists=True) == expected
