"""Refuses folders and labels that are plainly no class. What could be a class passes."""

import collections
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from fopro_jax.data.image_set import ImageSet
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key

logger = logging.getLogger(__name__)

_TRAINING = {"train", "training"}
_HELD_OUT = {"val", "valid", "validation", "eval", "dev", "test", "testing", "holdout"}
_SPLITS = _TRAINING | _HELD_OUT | {"web", "real"}
_SPLIT_WORD = re.compile(
    rf"(?<![a-z])({'|'.join(sorted(_SPLITS))})(?=(?:set|data|images)?(?![a-z]))"
)
_CONTAINER = re.compile(
    r"(jpeg)?images?|imgs?|photos|pictures|data(set)?|raw|downloads|annotations|labels|masks"
)
_DOWNLOAD = re.compile(
    r"(bing|google|baidu|flickr|duckduckgo|ddg|yandex)(images?)?\d*|page-?\d+|\d{3}(apple|canon)"
)
_UNSORTED = re.compile(r"unsorted|unlabell?ed|(new|untitled)folder(\(?\d+\)?)?")
_COPY = re.compile(r"(?i)(?:copy of (.+))|(.+?)(?: \(\d+\)|(?: -)? copy(?: \(?\d+\)?)?)")
_MISSING_VALUE = re.compile(r"NaN|NULL|N/A|<NA>|#N/A|#(REF|VALUE|DIV/0)!|#NAME\?")


def are_downloads(names: Collection[str]) -> bool:
    """Whether all these folders are named after where images came from, such as bing or page 2."""
    return all(_DOWNLOAD.fullmatch(class_key(name)) for name in names)


def check_folders(folder: Path, files: Mapping[str, Sequence[str]]) -> None:
    """`files` gives the paths within each subfolder that holds images."""
    nested = [name for name in files if all("/" in file for file in files[name])]
    if splits := _splits(files, nested):
        example = min(splits, key=lambda name: _split_word(name)[0] not in {*_TRAINING, "web"})
        raise FoproError(
            f"{folder} holds the splits {first_few(splits)}, not classes. "
            f"Pass one of them, such as {folder / example}."
        )
    if are_downloads(files) or all(_CONTAINER.fullmatch(class_key(name)) for name in files):
        raise FoproError(
            f"{folder} holds {first_few(list(files))}, which are not classes. Pass the folder "
            "that has one subfolder per class, or name each of these after what it shows."
        )
    keys = {class_key(name) for name in files}
    for name in files:
        inner = {class_key(file.partition("/")[0]) for file in files[name]} & keys
        copied = _COPY.fullmatch(name)
        if name in nested and len(inner - {class_key(name)}) > 1:
            problem = "holds class folders of its own"
        elif copied and (original := copied[1] or copied[2]) in files:
            problem = f"is a second folder of {original!r}"
        elif _UNSORTED.fullmatch(class_key(name)):
            problem = "is not named after a class"
        else:
            continue
        raise FoproError(
            f"{folder / name} {problem}. Move its images into their classes, or move it out of "
            f"{folder}. If it is a class, rename it."
        )
    if len(files) == len(nested) == 1:
        logger.warning(
            "%s has one class. If the classes are inside it, pass %s.", folder, folder / nested[0]
        )


def check_labels(images: ImageSet) -> None:
    """Refuses a label that marks a missing value, respells a class or joins several."""
    _check_missing(images)
    _check_spellings(images)
    _check_joined(images)


def _check_missing(images: ImageSet) -> None:
    words = [name for name in images.class_names if not re.fullmatch(r"-?[\d.]+", name)]
    for name in words:
        # Beside other words, "nan" may be a bread.
        if _MISSING_VALUE.fullmatch(name) or (name in ("nan", "NA") and len(words) == 1):
            raise FoproError(
                f"{images.origin} has the label {name!r}, which marks a missing value. "
                "Label those images, or remove them."
            )


def _check_spellings(images: ImageSet) -> None:
    seen: dict[str, str] = {}
    for name in images.class_names:
        key = class_key(name).removesuffix(".")
        if seen.setdefault(key, name) != name and len(key) > 2:  # "A" and "a" are two letters.
            raise FoproError(
                f"{images.origin} has both {seen[key]!r} and {name!r}. If they are one class, "
                "spell them alike. If they are two, give them different words."
            )


def _check_joined(images: ImageSet) -> None:
    names = images.class_names
    counts = dict(zip(names, np.bincount(images.labels, minlength=len(names)), strict=True))
    joined = {name: parts for name in names if (parts := _joined_classes(name, counts))}
    for name, parts in joined.items():
        # "orange juice" may be a class beside "orange" and "juice". Images with two labels are
        # few beside those with one, or else their combinations make up much of the set.
        is_rare = 3 * counts[name] <= min(counts[part] for part in parts)
        could_be_a_phrase = name == " ".join(parts) and not parts[0].isdigit()
        if is_rare or 3 * len(joined) >= len(names) or not could_be_a_phrase:
            raise FoproError(
                f"{images.origin} has the label {name!r} beside {first_few(parts)}, but an image "
                "can have only one class. Give those images one label, or remove them. If it is "
                f"a class of its own, call it {'_'.join(parts)!r}."
            )
    if joined:
        logger.warning("%s: %s count as classes of their own.", images.origin, first_few([*joined]))


def _joined_classes(name: str, classes: Collection[str]) -> list[str]:
    """The classes that a label lists, as in "cat dog", "cat|hot dog" or "['cat', 'dog']"."""
    for separator in (r"[,;|+/]", r"\s+"):
        parts = [part.strip(" []()'\"") for part in re.split(separator, name)]
        forms = [(part, f"[{part!r}]", f"[{part}]") for part in parts]
        found = [next((form for form in each if form in classes), None) for each in forms]
        if len(set(parts)) > 1 and all(found):
            return [form for form in found if form]
    return []


def _splits(names: Collection[str], nested: Collection[str]) -> list[str]:
    """The folders that are splits, such as seg_train and seg_test.

    "train" is also a vehicle, so it takes two names that differ only in such a word.
    """
    families = collections.defaultdict(list)
    for name in names:
        word, rest = _split_word(name)
        if word:
            families[rest].append(name)
    for rest, family in families.items():
        words = {_split_word(name)[0] for name in family}
        is_pair = bool(words & _TRAINING and words & _HELD_OUT)
        hold_classes = sum(name in nested for name in family) >= min(2, len(names))
        if len(words) > 1 and (is_pair or hold_classes or len(family) == len(names)):
            return family
        if hold_classes and not rest:
            return family
    return []


def _split_word(name: str) -> tuple[str, str]:
    """("train", "seg") for seg_train, SegTrain2 or seg-train_set; ("", "") with no such word."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    if not (match := _SPLIT_WORD.search(text)):
        return "", ""
    rest = text[: match.start()] + text[match.end() :]
    return match[1], re.sub(r"set|data|images|[\W\d_]", "", rest)
