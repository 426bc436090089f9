"""RUN/corrections.csv: the user's work, which outlives every rerun."""

import dataclasses
import functools
import hashlib
import logging
from pathlib import Path

from fopro_jax.data.roster import Role
from fopro_jax.errors import FoproError, first_few
from fopro_jax.formats.files import replacing
from fopro_jax.formats.locks import lock
from fopro_jax.review import class_edits
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.corrections import (
    Correction,
    Corrections,
    read_corrections,
    row_of,
    write_corrections,
)
from fopro_jax.review.findings import Findings

logger = logging.getLogger(__name__)

FILE, _MARK = "corrections.csv", ".corrections.sha256"


def read_kept(run: Path, catalogue: Catalogue) -> Corrections:
    """A class that the file adds or renames may be one that the catalogue does not have yet."""
    if not (run / FILE).exists():
        return {}
    names = (name for pair in class_edits.resolve(read_edits(run)).items() for name in pair)
    coming = {name: "" for name in names if name and name not in catalogue.class_names}
    if coming.keys() - catalogue.aliases.keys():
        catalogue = dataclasses.replace(catalogue, aliases=coming | dict(catalogue.aliases))
    return _read(run / FILE, run, catalogue, {})


def is_own_writing(run: Path, text: bytes) -> bool:
    """Whether this package wrote that text of the file, and no spreadsheet has since."""
    mark = run / _MARK
    return mark.exists() and mark.read_bytes() == hashlib.sha256(text).digest()


def read_edits(run: Path) -> class_edits.Edits:
    found = class_edits.read_edits(run / FILE) if (run / FILE).exists() else {}
    return {name: edit for name, edit in found.items() if edit.action}


def read_given(file: str | Path, run: Path, catalogue: Catalogue, origin: str) -> Corrections:
    """A file of further corrections, checked."""
    kept = read_kept(run, catalogue)
    given = _read(Path(file).expanduser(), run, catalogue, kept)
    known = {key.path for key in kept}  # They may have moved since the same command gave them.
    if given and not any(
        catalogue.find(key.role, key.path) is not None or key.content or key.path in known
        for key in given
    ):
        raise FoproError(
            f"{file} names no file of {origin}, but {first_few([key.path for key in given], 2)}. "
            f"Write paths as labels.csv does, like {(catalogue.paths or ['cat/1.jpg'])[0]!r}."
        )
    if given and not any(verdict for verdict, _ in given.values()) and not kept:
        raise FoproError(f"{file} gives no verdict. Fill in a column called verdict or label.")
    return given


def merged(kept: Corrections, given: Corrections, catalogue: Catalogue) -> Corrections:
    """A picture's row at a path that it has left stays, and takes the picture's latest verdict."""
    latest = {(key.role, key.content): entry for key, entry in given.items() if key.content}
    left = (
        key for key in kept if (key.role, key.content) in latest and row_of(catalogue, key) is None
    )
    corrections = kept | {key: latest[key.role, key.content] for key in left} | given
    return {key: entry for key, entry in corrections.items() if entry.verdict}


def keep(
    run: Path, catalogue: Catalogue, given: Corrections, edits: class_edits.Edits | None = None
) -> Corrections:
    """Adds to the file, whoever else is doing so, and returns all that it then holds.

    With `edits`, which replace its own, it stores the paths and contents of today in any case.
    """
    with lock(run / ".corrections.lock"):
        kept = read_kept(run, catalogue)
        corrections = merged(kept, given, catalogue)
        if corrections != merged(kept, {}, catalogue) or edits is not None:
            edits = read_edits(run) if edits is None else edits
            with replacing(run / FILE) as stream:
                write_corrections(stream, corrections, edits)
                stream.flush()
                (run / _MARK).write_bytes(hashlib.sha256(Path(stream.name).read_bytes()).digest())
    return corrections


def warn_of_unused(corrections: Corrections, catalogue: Catalogue) -> None:
    used = {key.content for key in corrections if row_of(catalogue, key) is not None}
    unused = [key for key in corrections if key.content not in used]
    if replaced := [key.path for key in unused if catalogue.find(key.role, key.path) is not None]:
        logger.warning(
            "Other pictures now stand at %s, so their corrections do not apply. To correct the new "
            "ones, copy their rows from labels.csv, with the content column.",
            first_few(replaced),
        )
    if missing := [key.path for key in unused if catalogue.find(key.role, key.path) is None]:
        logger.warning("The run lacks corrected files: %s.", first_few(missing))


def digest(answers: dict[int, int]) -> str:
    return hashlib.sha256(ascii(answers).encode()).hexdigest() if answers else ""


def _read(file: Path, run: Path, catalogue: Catalogue, kept: Corrections) -> Corrections:
    """A row with no content is about the picture that the user can have looked at."""
    earlier = {(*key[:2], entry): key for key, entry in kept.items() if key.content}

    @functools.cache
    def judged() -> Catalogue | None:
        findings = Findings.load(run)
        return findings.catalogue() if findings else None

    def seen_at(role: Role, path: str, correction: Correction) -> str:
        # The same command again must not hand an old file's verdicts to a second scrape.
        if key := earlier.get((role, path, correction)):
            return key.content
        last = judged()
        row = last.find(role, path) if last else None
        return last.read_content(row) if last and row is not None else ""

    return read_corrections(file, catalogue, seen_at, judged)
