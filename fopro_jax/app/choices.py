"""The user's answers. RUN/corrections.csv is their only home: this reads it whenever it changes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fopro_jax.data.roster import NO_ANSWER, Role
from fopro_jax.errors import FoproError
from fopro_jax.jobs import kept_corrections
from fopro_jax.review.catalogue import Catalogue
from fopro_jax.review.class_edits import Edits
from fopro_jax.review.corrections import Correction, Key, answers
from fopro_jax.review.verdicts import verdict_of


class Choices:
    """Not thread-safe.

    Attributes:
        by_row: For each answered row in order, its class or OUTLIER.
        column: The same for all rows, with NO_ANSWER for the others.
        vanished: Answers that something else took out of the file. A spreadsheet does so when it
            saves a copy that it opened before they were given.
        problem: Why the file cannot be read, or "".
    """

    def __init__(self, run: Path, catalogue: Catalogue) -> None:
        self._run, self._catalogue = run, catalogue
        self._text: bytes | None = None
        self.by_row: dict[int, int] = {}
        self.column = np.full(len(catalogue.paths), NO_ANSWER)
        self.vanished: dict[int, int] = {}
        self.edits: Edits = {}
        self.problem = ""

    def refresh(self) -> bool:
        """Whether anything has changed."""
        file, had_problem = self._run / kept_corrections.FILE, self.problem
        try:
            text = file.read_bytes() if file.exists() else b""
            if text == self._text and not had_problem:
                return False
            found = answers(kept_corrections.read_kept(self._run, self._catalogue), self._catalogue)
            self.edits = kept_corrections.read_edits(self._run)
        except (FoproError, OSError) as error:
            self.problem = str(error)
            return self.problem != had_problem
        expected = {} if kept_corrections.is_own_writing(self._run, text) else self.by_row
        self.vanished = {
            row: x for row, x in (self.vanished | expected).items() if row not in found
        }
        self._text, self.by_row, self.problem = text, found, ""
        self.column = np.full(len(self.column), NO_ANSWER)
        self.column[list(found)] = list(found.values())
        return True

    def give(self, labels: Mapping[int, int]) -> None:
        """Returns once the file holds them. NO_ANSWER withdraws an answer."""
        catalogue, names = self._catalogue, (*self._catalogue.class_names, "")
        given = {
            Key(Role(catalogue.roles[row]), catalogue.paths[row], catalogue.read_content(row)): (
                Correction("", "")
                if label == NO_ANSWER
                else Correction(verdict_of(catalogue.labels[row], label), names[label])
            )
            for row, label in labels.items()
        }
        kept_corrections.keep(self._run, catalogue, given)
        self.refresh()
