"""CSV for the whole product: safe to open in a spreadsheet, and read as one saves it."""

import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from fopro_jax.errors import FoproError

MAX_LINE_LENGTH = 65_536
# Other headers for the columns of a table of images.
ALIASES = {
    "path": ("file_path", "image_path", "file_name", "file", "image"),
    "label": ("class", "class_name", "category"),
}
_MAX_TITLE_LINES = 50
# Text that already starts with apostrophes gets one more, so that the escape can be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Writes a table, with an apostrophe before text that a spreadsheet would run as a formula.

    Open a file with newline="", encoding="utf-8" and errors="surrogateescape"; the last keeps
    file names that are not UTF-8.
    """
    plain = csv.writer(stream, lineterminator="\n")
    quoted = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in itertools.chain([header], rows):
        cells = [_escape(str(cell)) if isinstance(cell, str | Path) else cell for cell in row]
        # The plain writer leaves these bare, and they would not read back.
        is_fragile = any(isinstance(c, str) and ("\r" in c or c.startswith(" ")) for c in cells)
        (quoted if is_fragile else plain).writerow(cells)


def read_table(
    path: str | Path,
    columns: Sequence[str],
    *,
    optional: Sequence[str] = (),
    aliases: Mapping[str, Sequence[str]] | None = None,
    verbatim: Collection[str] = (),
    is_data: Callable[[list[str]], bool] | None = None,
) -> Iterator[Row]:
    """Yields (line number, {column: text}) for each row that is not blank.

    The delimiter is a comma, semicolon or tab. The header may follow a title, and its case,
    spacing, order and other columns do not matter. write_csv's escape is undone.

    Args:
        path: The file.
        columns: Columns that the header must have.
        optional: Columns that read as "" if the header lacks them.
        aliases: Other names that a column may go by.
        verbatim: Columns that keep trailing spaces, and leading ones inside quotes.
        is_data: Allows a file with no header and exactly `columns`, if its first row passes.
    """
    names = {name: [name, *(aliases or {}).get(name, ())] for name in (*columns, *optional)}
    lines = read_lines(path)
    head = list(itertools.islice(lines, _MAX_TITLE_LINES))
    start, delimiter, header = _find_header(path, head, columns, names, is_data)
    positions = {name: _position(header, names[name]) for name in names}
    for name, position in positions.items():
        if position is not None and header.count(header[position]) > 1:
            raise FoproError(f"{path} has two columns called {name!r}. Remove or rename one.")

    reader = csv.reader(
        itertools.chain(head[start:], lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    line = start + 1
    try:
        for row in reader:
            if "".join(row[len(header) :]).strip():
                raise FoproError(
                    f"{path}, line {line}: {len(row)} cells, but the table has {len(header)} "
                    f"columns. Put double quotes around text that contains {delimiter!r}."
                )
            if "".join(row).strip():
                yield Row(
                    line, {name: _cell(row, at, name in verbatim) for name, at in positions.items()}
                )
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise FoproError(f"{path}, line {line}: {error}. Check its double quotes.") from error


def read_header(path: str | Path, column: str, aliases: Sequence[str] = ()) -> list[str]:
    """The header that has this column, with each name in lower case and without spacing."""
    head = list(itertools.islice(read_lines(path), _MAX_TITLE_LINES))
    return _find_header(path, head, [column], {column: [column, *aliases]}, None)[2]


def read_lines(path: str | Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their endings. Other bytes survive as in file names."""
    path = Path(path)
    try:
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise FoproError(f"{path} {problem}. Check the path.")
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
            for number, line in enumerate(
                iter(lambda: stream.readline(MAX_LINE_LENGTH + 1), ""), 1
            ):
                if "\0" in line:
                    raise FoproError(
                        f"{path} is not UTF-8 text. It may be UTF-16, or a workbook. "
                        "Save it as text or CSV in UTF-8."
                    )
                if len(line) > MAX_LINE_LENGTH:
                    raise FoproError(
                        f"{path}, line {number}: longer than {MAX_LINE_LENGTH:,} characters. "
                        "Give each entry its own line."
                    )
                if number == 1 and line.startswith("version https://git-lfs"):
                    raise FoproError(f"{path} is only a Git LFS pointer. Run `git lfs pull`.")
                yield line
    except OSError as error:
        raise FoproError(f"Cannot read {path}: {error.strerror}.") from error


def is_utf8(text: str) -> bool:
    """Whether text from `read_lines` or `read_table` was UTF-8 in the file."""
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def encoding_error(path: str | Path, text: str) -> FoproError:
    """For text of this file that is not UTF-8, and is not the name of a file either."""
    shown = text.encode(errors="surrogateescape").decode(errors="replace").strip()
    return FoproError(
        f"{path} is not UTF-8, as {shown[:80]!r} shows. It may be Windows-1252 (ANSI). "
        'Save it as UTF-8: in Excel, choose "CSV UTF-8".'
    )


def _find_header(
    path: str | Path,
    head: list[str],
    columns: Sequence[str],
    names: Mapping[str, Sequence[str]],
    is_data: Callable[[list[str]], bool] | None,
) -> tuple[int, str, list[str]]:
    """The number of lines before the data, the delimiter, and the header's keys."""
    readings = [
        (index, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for index, line in enumerate(head)
        if line.strip()
        for delimiter in ",;\t"
    ]
    for index, delimiter, cells in readings:
        header = [_header_key(cell) for cell in cells]
        if all(_position(header, names[name]) is not None for name in columns):
            return index + 1, delimiter, header
    for index, delimiter, cells in reversed(readings[:3]):  # Text holds commas more than tabs.
        if is_data and len(cells) == len(columns) and is_data(cells):
            return index, delimiter, [_header_key(name) for name in columns]
    found = f"It starts with {head[readings[0][0]].strip()[:80]!r}" if readings else "It is empty"
    raise FoproError(f"{path} needs a header line with the columns {','.join(columns)}. {found}.")


def _header_key(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def _position(header: list[str], names: Sequence[str]) -> int | None:
    return next((header.index(key) for key in map(_header_key, names) if key in header), None)


def _escape(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _cell(row: list[str], position: int | None, verbatim: bool) -> str:
    text = row[position] if position is not None and position < len(row) else ""
    if text.startswith("'") and _FORMULA.match(text):
        return text[1:]
    return text if verbatim else text.strip()
