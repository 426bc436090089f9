"""Files that give readable names to classes such as n01532829, or a folder called mouse."""

import collections
import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.paths import check_readable
from fopro_jax.formats.tables import encoding_error, is_utf8, read_lines, read_table

logger = logging.getLogger(__name__)

_ALIASES = {
    "id": ("wnid", "synset", "class_id", "folder", "folder_name", "class"),
    "name": ("class_name", "label", "words", "phrase", "description"),
}
_HEADERS = {(a, b) for a in ("id", *_ALIASES["id"]) for b in ("name", *_ALIASES["name"])}
_TITLES = {*_ALIASES, *_ALIASES["id"], *_ALIASES["name"], "category", "classes", "names"}
_ID = r"\w?[\d.]+"
Speller = Callable[[str], list[str]]  # From an id in the file to the classes that it stands for.
_MARKS = r"\s*(?:\t|->|[,;:=])\s*"


def class_key(name: str) -> str:
    """A class name without its case, spacing, underscores and Unicode form."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"[\s_]+", "", folded)


def rename(
    ids: Sequence[str], path: str | Path, *, must_match: bool = False, lists: bool = False
) -> tuple[str, ...]:
    """The name of each id. Ids that the file lacks stay, so it may hold just a few aliases.

    `must_match` refuses a file that names none of them. Set it where `ids` are all the classes.
    """
    names = read_name_map(path, ids, lists=lists)
    missing = [class_id for class_id in ids if class_id not in names]
    if must_match and len(missing) == len(ids):
        raise FoproError(
            f"{path} names none of the classes {first_few(missing)}. Give each line a class and "
            "then its name, as in `mouse,a computer mouse`."
        )
    if len(missing) == len(ids):
        logger.warning("%s names none of the classes %s.", path, first_few(missing))
    elif missing:
        logger.info("%s has no entry for %s, which keep their names.", path, first_few(missing))
    return tuple(names.get(class_id) or class_id for class_id in ids)


def read_name_map(
    path: str | Path, ids: Sequence[str] = (), *, lists: bool = False
) -> dict[str, str]:
    """Reads a table with the columns id and name, a JSON object, or lines of `ID name, synonym`.

    An id of the file that matches one of `ids` is spelt as it is there. In a file that `lists`
    classes, one may stand alone. Its name is then "".
    """
    path, spell = Path(path).expanduser(), _speller(ids)
    read = {".json": _from_json, ".csv": _from_table, ".tsv": _from_table}
    names: dict[str, str] = {}
    for written, text in read.get(path.suffix.lower(), _from_lines)(path, spell, lists):
        if not is_utf8(text) or not (is_utf8(written) or written in ids):
            raise encoding_error(path, f"{written} {text}")
        if not (name := _without_synonyms(written, " ".join(text.split()))) and not lists:
            raise FoproError(f"{path} gives no name for {written!r}. Add one, or remove it.")
        for class_id in spell(written) or [written]:
            if names.setdefault(class_id, name) != name:
                raise FoproError(
                    f"{path} names {written!r} both {names[class_id]!r} and {name!r}. Keep one."
                )
    return names


def _without_synonyms(class_id: str, text: str) -> str:
    """A comma parts WordNet's "house finch, linnet", but not the phrase "a small, grey mouse"."""
    is_phrase = re.match(r"(?i)(an?|the) ", text) or not re.fullmatch(_ID, class_id)
    return (text if is_phrase else text.partition(",")[0]).strip(" ,")


def _speller(ids: Sequence[str]) -> Speller:
    """An exact match comes first, so that "A" and "a" can be two classes."""
    alike = collections.defaultdict(list)
    for class_id in ids:
        alike[_id_key(class_id)].append(class_id)

    def spell(written: str) -> list[str]:
        found = alike.get(_id_key(written), [])
        return [written] if written in found else found

    return spell


def _id_key(class_id: str) -> str:
    """Spreadsheets drop the zeros of 00012, and data frames may save it as 12.0."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", class_key(class_id))


def _from_table(path: Path, spell: Speller, lists: bool) -> Iterator[tuple[str, str]]:
    def is_data(cells: list[str]) -> bool:
        is_class = lists and cells[0].strip().lower() not in _TITLES
        return bool(re.search(r"\d", cells[0]) or spell(cells[0]) or is_class)

    is_one_column = not any(re.search(r"[,;\t]\s*[^,;\s]", line) for line in read_lines(path))
    if lists and is_one_column:
        if any(line.strip(' ",;\r\n').lower() == "name" for line in read_lines(path)):
            return ((row.cells["name"], "") for row in read_table(path, ["name"]))
        return _from_lines(path, spell, lists)
    rows = read_table(path, ["id", "name"], aliases=_ALIASES, is_data=is_data)
    return ((row.cells["id"], row.cells["name"]) for row in rows)


def _from_lines(path: Path, spell: Speller, lists: bool) -> Iterator[tuple[str, str]]:
    lines = [x for line in read_lines(path) if (x := line.strip()).strip(",;") and x[0] not in "#`"]
    pairs = [_split_line(line, spell) for line in lines]
    # "sweet potato" is one name, unless every line has two parts and the first ones are ids.
    is_map = all(name for _, name in pairs) and (
        any(spell(key) for key, _ in pairs) or all(re.fullmatch(_ID, key) for key, _ in pairs)
    )
    for line, (key, name) in zip(lines, pairs, strict=True):
        parts = [part.strip('"') for part in re.split(_MARKS, line, maxsplit=1)]
        is_settled = is_map and (len(parts) == 1 or spell(key) or re.fullmatch(_ID, key))
        if lists and not is_settled and not spell(line):
            key, name = parts[0], "".join(parts[1:])
        is_title = line == lines[0] and not name and key.lower() in _TITLES and not spell(key)
        if (key.lower(), name.lower()) not in _HEADERS and not is_title:
            yield key, name


def _split_line(text: str, spell: Speller) -> tuple[str, str]:
    """An id and a name, either of which may hold spaces."""
    gaps = list(re.finditer(rf"{_MARKS}|\s+", text))
    # A comma may also part synonyms, as in "n01532829 house finch, linnet".
    marks = [gap for gap in gaps if gap[0].strip(" ,")]
    known = [gap for gap in gaps if spell(text[: gap.start()].strip('"'))]
    # "dog<tab>dog sled" is never the class "dog dog", nor "dog sled: a sled" the class "dog".
    known = [gap for gap in known if gap[0].strip(" ") or not marks] or marks[:1]
    if spell(text) or not gaps:
        return text, ""
    gap = known[-1] if known else gaps[0]
    return text[: gap.start()].strip('"'), text[gap.end() :].strip('"')


def _from_json(path: Path, spell: Speller, lists: bool) -> Iterator[tuple[str, str]]:
    check_readable(path)
    try:
        entries = json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise encoding_error(path, near.decode(errors="surrogateescape")) from error
    except (ValueError, RecursionError) as error:
        raise FoproError(f"{path} is not valid JSON: {error}.") from error
    if lists and isinstance(entries, list) and all(isinstance(one, str) for one in entries):
        entries = dict.fromkeys(entries, "")
    if not isinstance(entries, dict):
        raise FoproError(f'{path} must hold one object, such as {{"n01532829": "house finch"}}.')
    for key, value in entries.items():
        match value:
            # As in imagenet_class_index.json.
            case [str(class_id), str(name)] if key.isdigit() and (
                spell(class_id) or not spell(key)
            ):
                yield class_id, name
            case str(name) | [str(name), *_]:  # The rest of a list are synonyms.
                yield key, name
            case _:
                raise FoproError(f"{path}: the name of {key!r} must be text, not {value!r}.")
