"""A run's images under the user's corrections: its classes first, and then its files."""

import collections
import difflib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fopro_jax.data.roster import OUTLIER, Roster
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.name_maps import class_key
from fopro_jax.jobs import kept_corrections
from fopro_jax.jobs.inputs import Sets
from fopro_jax.review import class_edits
from fopro_jax.review.class_edits import Edit, Edits
from fopro_jax.review.corrections import Corrections, answers, moved_to, unknown_labels
from fopro_jax.review.findings import Findings

logger = logging.getLogger(__name__)

_LIKELY_SLIP = 0.8  # difflib's ratio. One letter of five is wrong.


class Corrected(NamedTuple):
    """`given` are the corrections of files that the run does not keep yet."""

    sets: Sets
    edits: Edits
    given: Corrections
    answers: dict[int, int]


def mentioned_classes(run: Path, file: str | Path | None) -> list[str]:
    """Each name that `correct` may make a class, so that test photos can have it."""
    edits, labels = kept_corrections.read_edits(run), []
    if file is not None:
        edits |= class_edits.read_edits(file := Path(file).expanduser())
        labels = moved_to(file)
    names = [*edits, *(edit.label for edit in edits.values()), *labels]
    return list(filter(None, names))


def correct(folders: Sets, run: Path, file: str | Path | None, reads_names: bool) -> Corrected:
    """By what the `run` keeps, and a further `file`."""
    file, kept_file = None if file is None else Path(file).expanduser(), run / kept_corrections.FILE
    files = [kept_file] * kept_file.exists() + ([file] if file else [])
    if not files:
        return Corrected(folders, {}, {}, {})
    edits = class_edits.anchored(kept_corrections.read_edits(run), folders.catalogue)
    if file:
        edits = class_edits.with_edits(edits, class_edits.read_edits(file), folders.class_names)
    for one in files:
        edits |= _new_classes(one, folders.edited(class_edits.resolve(edits)), run)
    while True:
        sets = folders.edited(class_edits.resolve(edits))
        if len(sets.class_names) < min(2, len(folders.class_names)):
            raise FoproError("The corrections leave too few classes. Withdraw some of them.")
        catalogue = sets.catalogue
        given = kept_corrections.read_given(file, run, catalogue, sets.web.origin) if file else {}
        kept = kept_corrections.read_kept(run, catalogue)
        corrections = kept_corrections.merged(kept, given, catalogue)
        said = answers(corrections, catalogue)
        left = sets.roster().corrected(said)
        if len(sets.web) and not (left.web & left.included).any():
            raise FoproError(f"The corrections leave no image of {sets.web.origin}. Keep some.")
        if not (implied := implied_edits(sets.roster(), sets.class_names, said, reads_names)):
            break
        for name, edit in implied.items():
            fate = f"merged into {edit.label!r}" if edit.label else "removed"
            logger.info("The corrections leave %r no image, so it is %s.", name, fate)
        edits = class_edits.with_edits(edits, implied, folders.class_names)
    if all(sets.aliases.values()):  # A removed class's corrections wait for its return.
        kept_corrections.warn_of_unused(corrections, catalogue)
    return Corrected(sets, class_edits.anchored(edits, folders.catalogue), given, said)


def implied_edits(
    roster: Roster, names: Sequence[str], said: dict[int, int], reads_names: bool
) -> Edits:
    """A class that the answers leave with no image goes where most of its images went."""
    left = roster.corrected(said)
    taught = set(left.labels[left.included & (left.web | left.trusted)].tolist())
    edits = {}
    for label in sorted(set(range(roster.classes)) - taught):
        moved = left.answers[roster.given == label]
        if not len(moved) and reads_names:
            continue
        counts = collections.Counter(moved[moved != OUTLIER].tolist())
        target = [names[other] for other, _ in counts.most_common(1)]
        edits[names[label]] = Edit("merge" if target else "remove", *target)
    return edits


def meanings_of(folders: Sets, meanings: Sequence[str], edited: Sets) -> list[str]:
    """A merged class means any of its parts, and a renamed one its new name."""
    parts = collections.defaultdict(list)
    for name, meaning in zip(folders.class_names, meanings, strict=True):
        parts[edited.aliases.get(name, name)].append(meaning)
    spelt_out = {name: " or ".join(own) for name, own in parts.items()}
    return [
        name if spelt_out.get(name, name) in edited.aliases else spelt_out.get(name, name)
        for name in edited.class_names
    ]


def _new_classes(file: Path, sets: Sets, run: Path) -> Edits:
    """A label that is no class makes one, unless it looks like a slip of the pen."""
    if not (labels := unknown_labels(file, sets.catalogue)):
        return {}
    last = Findings.load(run)
    labels = [name for name in labels if not (last and name in last.class_names)]
    known = {class_key(name): name for name in sets.class_names}
    for name in labels:
        close = difflib.get_close_matches(class_key(name), known, 1, _LIKELY_SLIP)
        if close or not any(map(str.isalpha, name)) or len(labels) > max(len(sets.class_names), 10):
            choices = [known[key] for key in close] or sets.class_names
            raise FoproError(
                f"{file}: there is no class {name!r}. Write {first_few(choices, 20)}. If it is a "
                "new class, give it a row with its name as the path, and the verdict add."
            )
        known[class_key(name)] = name
        logger.info("%s makes the class %r.", file, name)
    return dict.fromkeys(labels, Edit("add"))
