"""Files that give readable names to class ids such as n01532829."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.paths import check_readable
from fopro_jax.formats.tables import read_lines, read_table

logger = logging.getLogger(__name__)

_ALIASES = {
    "id": ("wnid", "synset", "class_id", "folder"),
    "name": ("class_name", "label", "words"),
}


def rename(ids: Sequence[str], path: str | Path) -> tuple[str, ...]:
    """The name of each id. Ids that the file lacks stay, so it may hold just a few aliases."""
    names = read_name_map(path)
    missing = [class_id for class_id in ids if _id_key(class_id) not in names]
    if len(missing) == len(ids):
        logger.warning("%s names none of the classes %s.", path, first_few(missing))
    elif missing:
        logger.info("%s has no entry for %s, which keep their names.", path, first_few(missing))
    return tuple(names.get(_id_key(class_id), class_id) for class_id in ids)


def read_name_map(path: str | Path) -> dict[str, str]:
    """Reads a table with the columns id and name, a JSON object, or lines of `ID name, synonym`."""
    path = Path(path).expanduser()
    read = {".json": _from_json, ".csv": _from_table, ".tsv": _from_table}
    names: dict[str, str] = {}
    for class_id, text in read.get(path.suffix.lower(), _from_lines)(path):
        if not (name := " ".join(text.partition(",")[0].split())):
            raise FoproError(f"{path} gives no name for {class_id!r}. Add one, or remove it.")
        if names.setdefault(_id_key(class_id), name) != name:
            raise FoproError(
                f"{path} names {class_id!r} both {names[_id_key(class_id)]!r} and {name!r}. "
                "Keep one."
            )
    return names


def _id_key(class_id: str) -> str:
    """Spreadsheets drop the zeros of 00012."""
    return re.sub(r"^0+(?=\d+$)", "", class_id.strip().casefold())


def _from_table(path: Path) -> Iterator[tuple[str, str]]:
    rows = read_table(
        path,
        ["id", "name"],
        aliases=_ALIASES,
        is_data=lambda cells: bool(re.search(r"\d", cells[0])),
    )
    return ((row.cells["id"], row.cells["name"]) for row in rows)


def _from_lines(path: Path) -> Iterator[tuple[str, str]]:
    for line in read_lines(path):
        if (text := line.strip()) and not text.startswith("#"):
            class_id, name, *_ = *re.split(r"[\s,;:]+", text, maxsplit=1), ""
            yield class_id, name


def _from_json(path: Path) -> Iterator[tuple[str, str]]:
    check_readable(path)
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise FoproError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(entries, dict):
        raise FoproError(f'{path} must hold one object, such as {{"n01532829": "house finch"}}.')
    for key, value in entries.items():
        match value:
            case str(name):
                yield key, name
            case [str(class_id), str(name)]:  # As in imagenet_class_index.json.
                yield class_id, name
            case _:
                raise FoproError(f"{path}: the name of {key!r} must be text, not {value!r}.")
