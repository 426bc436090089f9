"""Files that list images and labels: CSV, and the lists of WebFG496, WebVision and ImageNet."""

import collections
import functools
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.integer_labels import is_integer, name_integers
from fopro_jax.data.list_roots import check_root, exists, make_relative
from fopro_jax.data.records import ADDRESS, Shards
from fopro_jax.data.stores import Files
from fopro_jax.errors import FoproError
from fopro_jax.formats.tables import ALIASES, encoding_error, is_utf8, read_lines, read_table

MAX_LINES = 50_000_000
_MAX_STAMPED = 20_000
_SUFFIX = r"\.(?i:jpe?g|png|webp|gif|bmp|tiff?|avif|hei[cf]|p[pg]m)"
_PATH_AT_CLASS = re.compile(rf"[^@]+{_SUFFIX}@(?![^@]*{_SUFFIX}:?\s)[^@]+")
_PATH_THEN_LABEL = re.compile(rf"(.+{_SUFFIX}):?\s+(.+)")
_NOT_A_LABEL = re.compile(rf"^{{|{_SUFFIX}$|^[0-9]+(\s+[-+.e0-9]+)+$")

# Line number, path, label, and the weight of the label's class.
Entry = tuple[int, str, str, float | None]


def open_list(listing: Path, root: Path, class_names: Sequence[str] | None) -> ImageSet:
    """Indexes a list without opening any image. See sources.open_images for the arguments."""
    first = next((line for _, line in _content_lines(listing)), "")
    _check_length(listing)
    is_table = listing.suffix.lower() in (".csv", ".tsv") or re.match(r'(?i)"?path"?[,;\t]', first)
    names_folders = not is_table and _PATH_AT_CLASS.fullmatch(first)
    entries = _table_entries(listing) if is_table else _text_entries(listing, bool(names_folders))
    label_of, weight_of = _collect(listing, entries)

    counts = collections.Counter(label_of.values())
    texts = list(counts)
    if not names_folders and all(map(is_integer, texts)):
        names, index_of = name_integers(listing, label_of, class_names)
    else:
        names = sorted(texts)
        index_of = {name: index for index, name in enumerate(names)}
    weights = np.ones(len(names), np.float32)
    for text, weight in weight_of.items():
        weights[index_of[text]] = weight

    root, paths = make_relative(root.resolve(), list(label_of))
    check_root(listing, root, paths)
    # A title or a total would pass for a class of one image, and turn integers into names.
    for path, label in zip(paths, label_of.values(), strict=True):
        if counts[label] == 1 and not re.search(rf"/|@|{_SUFFIX}", path) and not exists(root, path):
            raise FoproError(
                f"{listing}: {path!r}, labelled {label!r}, is not a file. "
                "If that line is a title, a header or a total, remove it."
            )
    return ImageSet(
        paths=paths,
        labels=np.fromiter(map(index_of.get, label_of.values()), np.int32, len(paths)),
        class_names=tuple(names),
        class_weights=weights if weight_of else None,
        origin=str(listing),
        store=Shards(root) if ADDRESS.fullmatch(paths[0]) else Files(root, _MAX_STAMPED),
    )


def _check_length(listing: Path) -> None:
    """Counting lines takes a second where indexing them would take minutes and gigabytes."""
    lines = 0
    with listing.open("rb") as file:
        while block := file.read(2**24):
            if (lines := lines + (block.count(b"\n") or block.count(b"\r"))) > MAX_LINES:
                raise FoproError(f"{listing} has more than {MAX_LINES:,} lines. Split it.")


def _content_lines(listing: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(map(str.strip, read_lines(listing)), 1):
        if line and not line.startswith("# "):
            yield number, line


def _table_entries(listing: Path) -> Iterator[Entry]:
    rows = read_table(
        listing,
        ("path", "label"),
        aliases=ALIASES,
        is_data=lambda cells: "." in cells[0] or "/" in cells[0],
    )
    return ((line, cells["path"], cells["label"], None) for line, cells in rows)


def _text_entries(listing: Path, names_folders: bool) -> Iterator[Entry]:
    for number, line in _content_lines(listing):
        weight = None
        if names_folders:
            path, _, label = (part.strip() for part in line.rpartition("@"))
        elif len(parts := line.split()) == 2 and "{" not in line:
            path, label = parts[0].removesuffix(":"), parts[1]
        elif brace := re.search(r'\s\{\s*"', line):
            path = line[: brace.start()].rstrip()
            try:
                label, weight = _parse_json(line[brace.start() :])
            except (ValueError, RecursionError) as error:
                raise FoproError(
                    f'{listing}, line {number}: expected JSON such as {{"label": 7, '
                    '"sample_weight": 1.25} after the path, with a weight of 0 or more.'
                ) from error
        elif match := _PATH_THEN_LABEL.fullmatch(line):
            path, label = match.groups()
        else:
            path, _, label = line.replace("\t", " ").rpartition(" ")
        if not path or not label or _NOT_A_LABEL.search(label):
            form = "path@class" if names_folders else "path label"
            raise FoproError(f"{listing}, line {number}: expected `{form}`; got {line[:80]!r}.")
        yield number, path, label, weight


@functools.lru_cache(maxsize=4096)  # The lines of a class tend to share their JSON.
def _parse_json(text: str) -> tuple[str, float | None]:
    fields = json.loads(text)
    label, weight = fields.get("label"), fields.get("sample_weight")
    is_weight = weight is None or (type(weight) in (int, float) and 0 <= weight < 1e30)
    if type(label) not in (int, float, str) or not is_weight:
        raise ValueError(text)
    return str(label), weight


def _collect(listing: Path, entries: Iterable[Entry]) -> tuple[dict[str, str], dict[str, float]]:
    """Each path's label, in the list's order, and each label's last weight."""
    label_of: dict[str, str] = {}
    weight_of: dict[str, float] = {}
    labels: dict[str, str] = {}  # So that a class's lines share one string.
    for line, path, label, weight in entries:
        if not path or not label:
            raise FoproError(
                f"{listing}, line {line}: the {'label' if path else 'path'} is empty. "
                "Fill it in, or remove the line."
            )
        if label not in labels and not is_utf8(label):
            raise encoding_error(listing, label)
        if "\\" in path or "./" in path or "//" in path:
            path = posixpath.normpath(path.replace("\\", "/"))
        if label_of.setdefault(path, labels.setdefault(label, label)) != label:
            raise FoproError(
                f"{listing}, line {line}: {path} is labelled {label!r} here and "
                f"{label_of[path]!r} earlier. Keep one of the lines."
            )
        if weight is not None:
            weight_of[label] = weight
    if not label_of:
        raise FoproError(f"{listing} lists no images. Give one path and label per line.")
    return label_of, weight_of
