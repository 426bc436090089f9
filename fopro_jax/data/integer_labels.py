"""Which class an integer label in a list stands for."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from fopro_jax.errors import FoproError

# Data frames may save 12 as 12.0, and NumPy as 1.200e+01.
_DECIMAL = re.compile(r"\d{1,18}(\.\d+)?([eE]\+[01]?\d)?")
_NUMBER = re.compile(r"[0-9]+")


def is_integer(text: str) -> bool:
    return bool(_DECIMAL.fullmatch(text)) and Decimal(text) == _value(text)


def name_integers(
    listing: Path, label_of: Mapping[str, str], known: Sequence[str] | None
) -> tuple[list[str], dict[str, int]]:
    """Class names for a list's integer labels, and each label's index among them.

    Args:
        listing: The list, for messages.
        label_of: Each path's label, as text.
        known: The classes of the set that this one follows, if any.
    """
    value_of = {text: _value(text) for text in dict.fromkeys(label_of.values())}
    if known and not all(map(is_integer, known)):
        if by_folder := _follow_folders(label_of, known):
            return list(known), by_folder
        _check_positions(listing, set(value_of.values()), known)
        return list(known), value_of
    # Known classes that are numbers match by value: as folders, "10" would sort before "2".
    name_of = {value: _name(text) for text, value in value_of.items()}
    name_of |= {_value(name): name for name in known or () if _value(name) in name_of}
    rank = {number: index for index, number in enumerate(sorted(name_of))}
    return [name_of[number] for number in rank], {text: rank[at] for text, at in value_of.items()}


def _follow_folders(label_of: Mapping[str, str], known: Sequence[str]) -> dict[str, int] | None:
    """Each label's class, if the files lie in class folders that pair off with the labels."""
    index_of = {name: index for index, name in enumerate(known)}
    classes: dict[str, int] = {}
    for path, label in label_of.items():
        folders = [name for name in path.split("/")[:-1] if name in index_of]
        if not folders or classes.setdefault(label, index_of[folders[-1]]) != index_of[folders[-1]]:
            return None
    return classes if len(set(classes.values())) == len(classes) > 1 else None


def _check_positions(listing: Path, labels: set[int], known: Sequence[str]) -> None:
    """Refuses labels as positions among `known` where the names' own numbers say otherwise."""
    numbers = _own_numbers(known)
    by_rank = dict(enumerate(sorted(range(len(numbers)), key=numbers.__getitem__)))
    by_number = {number: index for index, number in enumerate(numbers)}
    for reading in (by_rank, by_number):
        if labels <= reading.keys():
            for label in sorted(labels):
                if label < len(known) and reading[label] != label:
                    raise FoproError(
                        f"{listing} labels by number, and the classes have numbers in their "
                        f"names, so {label} could be {known[label]!r}, by sorted order, or "
                        f"{known[reading[label]]!r}. Label by class name."
                    )
    if max(labels) >= len(known):
        raise FoproError(
            f"{listing} has the label {max(labels)}, but the {len(known)} classes are numbered "
            f"0 to {len(known) - 1}. Check for empty class folders, or label by class name."
        )


def _own_numbers(names: Sequence[str]) -> list[int]:
    """The number in each name, if the names are numbered alike, as class7 or 7_cat; else none."""
    found = [_NUMBER.search(name) for name in names]
    numbered = [match for match in found if match]
    if len(numbered) < len(names) or len({m.string[: m.start()].lower() for m in numbered}) > 1:
        return []
    return [int(match[0][:18]) for match in numbered]


def _value(text: str) -> int:
    return int(Decimal(text))


def _name(text: str) -> str:
    """The number as written, with any zeros in front."""
    plain = re.fullmatch(r"([0-9]+)(\.0+)?", text)
    return plain[1] if plain else str(_value(text))
