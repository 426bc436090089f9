import csv
import io
import random

import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.tables import read_table, write_csv

COLUMNS = ("path", "given_label")


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding, "surrogateescape"))
        return list(read_table(tmp_path / "t.csv", COLUMNS, **options))

    return read_text


def written(rows):
    stream = io.StringIO(newline="")
    write_csv(stream, COLUMNS, rows)
    return stream.getvalue()


def test_text_is_escaped_and_numbers_are_not():
    assert written([["=1+1", -0.5], ["-1", "it's"]]) == "path,given_label\n'=1+1,-0.5\n'-1,it's\n"


def test_any_text_survives_a_round_trip_and_is_never_a_formula(read):
    rng = random.Random(0)
    rows = [
        ["".join(rng.choices("='+-@\t\r\n\",; a\u00e9\udcff", k=rng.randrange(5))), "x"]
        for _ in range(2000)
    ]
    text = written(rows)
    assert [list(row.cells.values()) for row in read(text, verbatim=COLUMNS)] == rows
    for cell, _ in csv.reader(io.StringIO(text, newline="")):
        assert not cell.startswith(tuple("=+-@\t\r"))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("\ufeffpath,given_label\r\na.jpg,cat\r\n", 2),
        ("path,given_label\ra.jpg,cat", 2),
        ("sep=;\nPath;Given Label\n;\n\na.jpg;cat;\n", 5),
        ("My labels, v2\n\nnote\tGIVEN_LABEL \tpath\nx,y\tcat\ta.jpg\n", 4),
        ('path, given_label\n a.jpg , "cat"\n', 2),
    ],
)
@pytest.mark.parametrize("verbatim", [(), ["extra"]])
def test_files_as_people_save_them(read, text, line, verbatim):
    cells = {"path": "a.jpg", "given_label": "cat", "extra": ""}
    assert read(text, optional=["extra"], verbatim=verbatim) == [(line, cells)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "It is empty"),
        ("path,other\n", "path,given_label"),
        ("path,given_label,Path\n", "two columns"),
        ("path,given_label\na,b\nc,d,e\n", "line 3: 3 cells"),
        ('path,given_label\na,"b\nc,d\n', "line 2.*quote"),
    ],
)
def test_messages(read, text, message):
    with pytest.raises(FoproError, match=message):
        read(text)


def test_utf_16_says_how_to_save(read):
    with pytest.raises(FoproError, match="UTF-8"):
        read("path,given_label\n", "utf-16")
