import gzip

import numpy as np
import pytest

from fopro_jax.encoders.word_vectors import read_word_vectors
from fopro_jax.errors import FoproError

VECTORS = {"cat": [1.0, -2.5], "unused": [0.0, 3.0], "café": [0.5, 4.0]}
TEXT = "".join(f"{word} {a} {b}\n" for word, (a, b) in VECTORS.items()).encode()
BINARY = b"3 2\n" + b"".join(
    f"{word} ".encode() + np.array(vector, "<f4").tobytes() + b"\n"
    for word, vector in VECTORS.items()
)
FILES = {
    "glove.txt": TEXT + b"cat . . 7 7\n",
    "windows.txt": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n"),
    "word2vec.vec": b"3 2\n" + TEXT,
    "word2vec.bin": BINARY,
    "word2vec.bin.gz": gzip.compress(BINARY),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_reads_alike(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    found = read_word_vectors(tmp_path / name, ["cat", "café", "absent"])
    assert {word: list(v) for word, v in found.items()} == {"cat": [1, -2.5], "café": [0.5, 4]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", BINARY[:-5], "cut short"),
        ("a.bin", TEXT, "does not start with"),
        ("a.txt", b"dog 1 2\ncat 1\n", "'cat' has 1 numbers, not 2"),
        ("a.txt", b"cat 1 nan\n", "not finite"),
        ("a.txt", b"cat\n", "no numbers"),
        ("a.gz", TEXT, "not a word2vec or GloVe file"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FoproError, match=message):
        read_word_vectors(tmp_path / name, ["cat"])
