import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fopro_jax.data.roster import Role
from fopro_jax.errors import FoproError
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.corrections import Correction, Key, read_corrections, write_corrections


def catalogue(paths, names):
    contents = [f"sha256:{row}" for row in range(len(paths))]
    return Catalogue(
        class_names=names,
        roles=np.zeros(len(paths), int),
        paths=paths,
        labels=np.arange(len(paths)) % len(names),
        read_content=contents.__getitem__,
        read_contents=contents.copy,
    )


WEB = catalogue(["hot_dog/1.jpg", "007/é.jpg", "=1+1/2.jpg"], ("hot_dog", "007", "=1+1"))


def read(tmp_path, text, web=WEB):
    (tmp_path / "mine.csv").write_text(text, encoding="utf-8", newline="")
    return {key.path: entry for key, entry in read_corrections(tmp_path / "mine.csv", web).items()}


@pytest.mark.parametrize(
    "text",
    [
        "path,verdict,label\nhot_dog/1.jpg,relabel,007\n007/é.jpg,keep,\n'=1+1/2.jpg,outlier,\n",
        "\ufeffMy notes\r\n\r\nLabel;Verdict;Path;Why\r\n7;Relabel;hot_dog\\1.jpg;a, b\r\n;;;\r\n"
        "7;KEEP;./007/e\u0301.jpg ;\r\n'=1+1; drop;=1+1/2.jpg;\r\n",
        "path,verdict,label\nhot_dog/1.jpg,,007\n007/é.jpg,relabel,007\n=1+1/2.jpg,outlier,007\n"
        "x.jpg,unreadable,\n",
    ],
)
def test_spellings_of_the_same_corrections(tmp_path, text):
    assert read(tmp_path, text) == {
        "hot_dog/1.jpg": ("relabel", "007"),
        "007/é.jpg": ("keep", "007"),
        "=1+1/2.jpg": ("outlier", ""),
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("hot_dog/1.jpg,relabel,", "line 2: relabel needs a class"),
        ("hot_dog/1.jpg,relabel,cat", "no class 'cat'.*'hot_dog'"),
        ("hot_dog/1.jpg,keep,\nhot_dog/1.jpg,outlier,", "line 3.*on line 2"),
    ],
)
def test_mistakes_name_their_line(tmp_path, rows, message):
    with pytest.raises(FoproError, match=message):
        read(tmp_path, f"path,verdict,label\n{rows}\n")


TEXT = st.text("ab'=+-@\",; \t\r\n<é", min_size=1, max_size=5).filter(str.strip)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(TEXT, min_size=2, max_size=2, unique=True), TEXT)
def test_any_names_survive_writing_and_reading(tmp_path_factory, names, path):
    corrections, stream = {path: Correction("relabel", names[1])}, io.StringIO(newline="")
    write_corrections(stream, {Key(Role.WEB, path, "sha256:0"): corrections[path]}, {})
    web = catalogue([path], tuple(names))
    assert read(tmp_path_factory.getbasetemp(), stream.getvalue(), web) == corrections
