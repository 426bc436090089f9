"""Reads chosen words from a word2vec or GloVe file, without holding the rest in memory."""

import codecs
import gzip
import itertools
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fopro_jax.errors import FoproError
from fopro_jax.formats.paths import check_readable

_MAX_ENTRY_BYTES = 2**20
_HEADER = re.compile(rb"\s*\d+\s+(\d+)\s*")


def read_word_vectors(path: str | Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """The vectors of those `words` that the file has.

    It is text (`word 0.1 0.2 ...`, with or without a `count d` header), or word2vec's binary
    format if its name ends in .bin. Either may be gzipped, with .gz added to the name.
    """
    path = Path(path).expanduser()
    check_readable(path)
    name = path.name.lower()
    read = _binary_entries if name.removesuffix(".gz").endswith(".bin") else _text_entries
    wanted = {word.encode(errors="replace"): word for word in words}
    vectors: dict[str, np.ndarray] = {}
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
            for word, vector in read(file, wanted):
                if not np.isfinite(vector).all():
                    raise ValueError(f"the vector of {wanted[word]!r} is not finite")
                vectors.setdefault(wanted[word], vector)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FoproError(
            f"{path} is not a word2vec or GloVe file: {error}. Give UTF-8 text with a word and "
            "its numbers on each line, or word2vec's binary format in a file named *.bin."
        ) from error
    return vectors


def _text_entries(file: Any, wanted: Collection[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    lines = filter(bytes.strip, iter(lambda: file.readline(_MAX_ENTRY_BYTES), b""))
    first = next(lines, b"").removeprefix(codecs.BOM_UTF8)
    if header := _HEADER.fullmatch(first):
        d = int(header[1])
    else:
        d = np.array(first.split()[1:], np.float32).size
        lines = itertools.chain([first], lines)  # type: ignore[assignment]
    if not d:
        raise ValueError("its first line has no numbers")
    for line in lines:
        if (word := line.split(None, 1)[0]) in wanted:
            values = line.split()[1:]
            if len(values) == d:
                yield word, np.array(values, np.float32)
            elif len(values) < d:  # Some of GloVe's words hold spaces, which makes a line longer.
                raise ValueError(f"{word.decode()!r} has {len(values)} numbers, not {d}")


def _binary_entries(file: Any, wanted: Collection[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    header = _HEADER.fullmatch(file.readline(100))
    if not header:
        raise ValueError("it does not start with its number of words and their dimension")
    size = 4 * int(header[1])
    pending = b""
    while block := file.read(_MAX_ENTRY_BYTES):
        pending, start = pending + block, 0
        while (space := pending.find(b" ", start)) >= 0 and space + 1 + size <= len(pending):
            if (word := pending[start:space].lstrip(b"\n")) in wanted:
                yield word, np.frombuffer(pending, "<f4", size // 4, space + 1).copy()
            start = space + 1 + size
        if len(pending := pending[start:]) > _MAX_ENTRY_BYTES:
            raise ValueError("an entry is over a megabyte long")
    if pending.strip():
        raise ValueError("it is cut short")
