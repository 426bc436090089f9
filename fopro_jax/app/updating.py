"""Changes that the stored features cannot answer, for which the run's own command is repeated."""

import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fopro_jax.data.roster import Role
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import replacing
from fopro_jax.jobs import kept_corrections
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.jobs.train import rerun
from fopro_jax.review.class_edits import Edit, Edits, resolve
from fopro_jax.review.corrections import Correction, Key, write_corrections


@dataclasses.dataclass(frozen=True)
class Update:
    """With nothing in it, it trains again under the corrections.

    Attributes:
        name: A class, which gets the `action` of a class edit, or loses its edit if that is "".
        rows: Files to give that class.
        folder: Of more field photos.
        unwanted: Words for what is to be left out.
    """

    name: str = ""
    action: str = ""
    label: str = ""
    rows: Sequence[int] = ()
    folder: str = ""
    unwanted: str = ""

    def carry_out(self, run: StoredRun) -> None:
        more = [self.folder] * bool(self.folder), [self.unwanted] * bool(self.unwanted)
        if not self.name:
            return rerun(run, None, *more)
        files = ((Role(run.findings.roles[row]), run.findings.files[row]) for row in self.rows)
        given = {
            Key(role, x.path, x.content): Correction("relabel", self.name) for role, x in files
        }
        with tempfile.TemporaryDirectory() as folder:
            with replacing(file := Path(folder, kept_corrections.FILE)) as stream:
                write_corrections(stream, given, {self.name: Edit(self.action, self.label)})
            try:
                rerun(run, file, *more)
            except FoproError as error:
                raise FoproError(str(error).removeprefix(f"{file}, line 2: ")) from error


def has_new_edits(run: StoredRun, edits: Edits) -> bool:
    """Whether they differ from those that the run obeys."""
    obeyed = dict((run.record.get("class_edits") or [(), ()])[1])
    return resolve(edits) != obeyed
