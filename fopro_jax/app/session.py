"""One run under review. Every tab talks to the same session, and the run's folder is the truth."""

import functools
import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from fopro_jax.app.asking import worth_asking
from fopro_jax.app.choices import Choices
from fopro_jax.app.overview import describe_quality
from fopro_jax.app.searching import Searcher
from fopro_jax.app.updating import Update, has_new_edits
from fopro_jax.app.views import REASONS, Table, View
from fopro_jax.cpu import usable_cores
from fopro_jax.data.roster import NO_ANSWER, OUTLIER, Role
from fopro_jax.data.sources import Source
from fopro_jax.data.stores import file_stamp
from fopro_jax.errors import FoproError
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.formats.tables import read_table
from fopro_jax.jobs.correcting import implied_edits
from fopro_jax.jobs.revising import is_encoder_behind, is_revisable, judge_again, store_again
from fopro_jax.jobs.stored_run import StoredRun
from fopro_jax.recipe.head import Head
from fopro_jax.review.findings import Findings

logger = logging.getLogger(__name__)

ASKED = 24
P = ParamSpec("P")
T = TypeVar("T")


def _current(
    method: Callable[Concatenate["Session", P], T],
) -> Callable[Concatenate["Session", P], T]:
    """Runs a method alone, after catching up with what others have written to the folder."""

    @functools.wraps(method)
    def wrapped(self: "Session", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock:
            self._catch_up()
            return method(self, *args, **kwargs)

    return wrapped


def _sparing_cores() -> threadpool_limits:
    """BLAS threads wait for each other, so they crawl if a save or the browser holds a core."""
    return threadpool_limits(max(usable_cores(32) // 2, 1), "blas")


def _save(run: StoredRun, answers: dict[int, int]) -> None:
    time.sleep(1)  # The page draws the new verdicts first, since saving takes every core.
    store_again(run, answers)


def _stored_changes(run: StoredRun) -> dict[int, int]:
    """`Session.changed`, from changes.csv."""
    if not (file := locate(run.folder, "changes.csv")).exists():
        return {}
    label_of = {name: label for label, name in enumerate(run.findings.class_names)}
    table = read_table(file, ("path", "old_label"), verbatim=("path", "old_label"))
    found = ((run.catalogue.find(Role.WEB, x["path"]), x["old_label"]) for _, x in table)
    return {
        row: label_of.get(name, OUTLIER)
        for row, name in found
        if row is not None and row not in run.findings.answers
    }


class Session:
    """Thread-safe.

    Attributes:
        edition: Names the files and classes. Rows and labels mean something only within one.
        head: That of the last `apply`, until the run's model has it.
        changed: For each file whose verdict the last `apply` moved unasked, its earlier class.
    """

    run: StoredRun
    choices: Choices
    table: Table
    changed: dict[int, int]
    _passed: np.ndarray
    _save_problem: str

    def __init__(self, folder: Path, moved: Mapping[str, Source]) -> None:
        self._folder, self._moved = folder, moved
        self._lock, self._saver = threading.RLock(), ThreadPoolExecutor(1, "saving")
        self._saving: Future[None] | None = None
        self._is_updating, self.edition, self._update_problem = False, "", ""
        self._open()

    @_current
    def state(self, known: str = "") -> dict[str, Any]:
        """All that the page shows beside the files. Empty if its version is `known`."""
        if known == self._version:
            return {}
        answers, applied, edits = self.choices.by_row, self.findings.answers, self.choices.edits
        has_edits = not self._is_updating and has_new_edits(self.run, edits)
        withdrawn = sorted(applied.keys() - answers.keys())
        fresh = (self.table.readable[row] and applied.get(row) != x for row, x in answers.items())
        return self.table.summarise(self.choices.column) | {
            "version": self._version,
            "edition": self.edition,
            "judgement": self._judgement,
            "run": str(self._folder),
            "classes": self.run.findings.class_names,
            "reasons": list(REASONS),
            "answers": list(answers.items()),
            "withdrawn": withdrawn,
            "pending": int(sum(fresh) + self.table.readable[withdrawn].sum() + has_edits),
            "changed": list(self.changed.items()),
            "quality": self._quality,
            "newKinds": list(map(len, self.findings.new_kinds)),
            "edits": [[name, x[:2]] for name, x in edits.items() if x.label != name],
            "updating": self._is_updating,
            "updateProblem": self._update_problem,
            "can": self.searcher.abilities() | {"apply": is_revisable(self.run)},
            "encoderIsBehind": self._is_encoder_behind,
            "saving": self._saving is not None,
            "saveProblem": self._save_problem,
            "fileProblem": self.choices.problem,
            "vanished": list(self.choices.vanished.items()),
            "lost": self._lost,
        }

    @_current
    def rows(self, view: View, only: str = "", kind: int | None = None) -> np.ndarray:
        """The rows of a view. `only` narrows it to those worth `asking`, or those `changed`.

        `kind` narrows it to one of the groups of field photos that fit no class.
        """
        rows = self.table.select(view, self.choices.column)
        if kind is not None:
            group = np.array(dict(enumerate(self.findings.new_kinds)).get(kind, []), int)
            return group[np.isin(group, rows)]
        if only == "changed":
            return rows[np.isin(rows, list(self.changed))]
        if only != "asking":
            return rows
        rows = rows[(self.choices.column[rows] == NO_ANSWER) & self.table.readable[rows]]
        fresh = rows[~np.isin(rows, self._passed)]
        self._offered = self._ask(fresh if len(fresh) else rows, view)
        return self._offered

    @_current
    def decide(
        self, edition: str, rows: list[int], choice: str | int, undecided: bool = False
    ) -> list[tuple[int, int, int]]:
        """Answers `keep`, `drop`, `accept`, `clear` or a class. Returns (row, before, after)s.

        If the page took the rows to be `undecided`, those that another tab has answered are spared.
        """
        self._check(edition, rows, [] if isinstance(choice, str) else [choice])
        table, before = self.table, self.choices.column
        # Where the verdict is only an answer that has been withdrawn, there is none to accept.
        is_open = (before == NO_ANSWER) & ~np.isin(range(len(before)), list(self.findings.answers))
        is_open &= ~table.is_ambiguous  # Any answer would let this file or its copy train.
        named: dict[str, Any] = {
            "keep": table.own,
            "drop": OUTLIER,
            "accept": np.where(is_open, table.proposed, before),
            "clear": NO_ANSWER,
        }
        if isinstance(choice, str) and choice not in named:
            raise FoproError(f"There is no choice {choice!r}. Choose from: {', '.join(named)}.")
        after = np.where(
            table.readable, named[choice] if isinstance(choice, str) else choice, before
        )
        rows = [row for row in rows if not undecided or before[row] == NO_ANSWER]
        return self._write([(row, int(before[row]), int(after[row])) for row in rows])

    @_current
    def replay(self, edition: str, steps: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
        """Takes each (row, before, after) whose answer is still `before`, to spare other tabs."""
        self._check(edition, [row for row, *_ in steps], [after for *_, after in steps])
        return self._write([step for step in steps if self.choices.column[step[0]] == step[1]])

    @_current
    def forget_alerts(self) -> None:
        self.choices.vanished, self._update_problem = {}, ""
        self._touch()

    @_current
    def apply(self) -> None:
        """Judges again under the answers, and begins to store the result with its model."""
        self._check(self.edition, [], [])
        before, answers, run = self.table, self.choices.by_row, self.run
        names, reads_names = run.findings.class_names, bool(run.plan.text)
        if has_new_edits(run, self.choices.edits) or implied_edits(
            run.sets.roster(), names, answers, reads_names
        ):
            return self.update(self.edition, Update())
        if answers == self.findings.answers and not self._save_problem:
            return
        judged_under = self.findings.answers
        with _sparing_cores():
            self._show(*judge_again(self.run, answers))
        moved = (self.table.proposed != before.proposed) & (self.choices.column == NO_ANSWER)
        if answers != judged_under:
            self.changed = {
                row: int(before.proposed[row]) for row in np.flatnonzero(moved).tolist()
            }
        # A user who went past a file could not tell, and is not to be asked again and again.
        reached = np.flatnonzero(self.choices.column[self._offered] != NO_ANSWER).max(initial=0)
        self._passed = np.union1d(self._passed, self._offered[:reached])
        if self._saving:
            self._saving.cancel()  # Only if it has not begun.
        self._saving = self._saver.submit(_save, self.run, answers)
        self._save_problem = ""

    @_current
    def update(self, edition: str, update: Update) -> None:
        """Begins to repeat the run's command. Until it ends, nothing can be decided."""
        self._check(edition, list(update.rows), [])
        if self._saving:
            self._saving.cancel()

        def carry_out() -> None:  # A save may come first, and change the folder.
            update.carry_out(StoredRun.open(self._folder, self._moved))

        self._saving = self._saver.submit(carry_out)
        self._is_updating, self._update_problem = True, ""
        self._touch()

    def close(self) -> None:
        """Waits for the run to be stored."""
        if self._saving and not self._saving.done():
            logger.info("Saving the run. Your corrections are safe even if you stop this.")
        self._saver.shutdown()

    def _ask(self, rows: np.ndarray, view: View) -> np.ndarray:
        if view.source == Role.UNLABELLED.source:
            turns = np.array(self.findings.to_label, int)
            return turns[np.isin(turns, rows)][:ASKED]
        if self.run.encoded is None:
            return rows[np.argsort(abs(self.table.scores[rows] - 0.5), kind="stable")[:ASKED]]
        table, answers = self.table, self.choices.column
        labels = np.where(answers == NO_ANSWER, table.proposed, answers)
        with _sparing_cores():
            return worth_asking(
                rows, table.scores, table.own, labels, self.run.encoded.features, ASKED
            )

    def _check(self, edition: str, rows: list[int], labels: list[int]) -> None:
        if self._is_updating:
            raise FoproError("The run is being updated. Wait for that, and choose again.")
        if self.choices.problem:
            raise FoproError(self.choices.problem)
        if edition != self.edition:
            raise FoproError("The run has been updated with other files. Look again, and choose.")
        are_rows = all(0 <= row < len(self.table.files) for row in rows)
        if not (are_rows and all(NO_ANSWER <= label < self.table.classes for label in labels)):
            raise FoproError("The run has no such file or class. Reload the page.")

    def _write(self, steps: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
        if steps := [step for step in steps if step[1] != step[2]]:
            self.choices.give({row: after for row, _, after in steps})
            self._touch()
        return steps

    def _catch_up(self) -> None:
        error, was_updating = None, self._is_updating
        if self._saving and self._saving.done():
            error, self._saving, self._is_updating = self._saving.exception(), None, False
            self._touch()
        # While a save is under way, the folder holds older verdicts than the session does.
        if not self._saving and self._read_stamp() != self._stamp:
            self._open()
        if error:  # After `_open`, since a save that failed half-way has changed the stamp too.
            is_expected = isinstance(error, FoproError | OSError)
            logger.warning("Not saved: %s", error, exc_info=None if is_expected else error)
            if was_updating:
                self._update_problem = str(error) or type(error).__name__
            if not was_updating or self.findings is not self.run.findings:
                self._save_problem = str(error) or type(error).__name__
        if not self._is_updating and self.choices.refresh():
            self._touch()

    def _open(self) -> None:
        stamp, run = self._read_stamp(), StoredRun.open(self._folder, self._moved)
        known = (*run.findings.class_names, *run.catalogue.paths, *run.catalogue.contents)
        edition = hashlib.sha256("\0".join(known).encode(errors="surrogatepass")).hexdigest()[:16]
        self._lost, self._save_problem = run.lost_inputs(), ""
        if edition != self.edition:
            self.choices = Choices(self._folder, run.catalogue)
            self.changed = _stored_changes(run)
            self._offered = self._passed = np.zeros(0, int)
        self.run, self.edition, self._stamp, self.searcher = run, edition, stamp, Searcher(run)
        self._show(run.findings, None)

    def _show(self, findings: Findings, head: Head | None) -> None:
        self.findings, self.head = findings, head
        self.table = Table(self.run.catalogue, findings.files)
        self._quality = describe_quality(findings)
        self._is_encoder_behind = is_encoder_behind(self.run, findings.answers)
        self._touch()
        self._judgement = self._version

    def _touch(self) -> None:
        self._version = secrets.token_hex(8)

    def _read_stamp(self) -> str:
        return file_stamp(locate(self._folder, "metrics.json"))
