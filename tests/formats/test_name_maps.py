import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.name_maps import rename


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
    ],
)
def test_a_faulty_map_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FoproError, match=message):
        rename(["n1"], tmp_path / name)
