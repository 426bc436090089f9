"""The files of a run by roster row, known by their path and by their content."""

import collections
import dataclasses
import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fopro_jax.data.roster import Role


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Catalogue:
    """`labels` are the given ones, and OUTLIER for unlabelled photos.

    Reading a content may cost a file, and reading all of them a whole pass.
    """

    class_names: tuple[str, ...]
    roles: np.ndarray
    paths: Sequence[str]
    labels: np.ndarray
    read_content: Callable[[int], str]
    read_contents: Callable[[], Sequence[str]]
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)  # As a model's.

    @functools.cached_property
    def contents(self) -> Sequence[str]:
        return self.read_contents()

    def find(self, role: Role, path: str) -> int | None:
        """The row at this path, however a spreadsheet or another system spells it."""
        exact, loose = self._rows
        return exact.get((role, path), loose.get((role, _path_key(path))))

    def with_content(self, role: Role, content: str) -> dict[str, int]:
        rows = self._by_content.get(content, ())
        return {self.paths[row]: row for row in rows if self.roles[row] == role}

    @functools.cached_property
    def _rows(self) -> tuple[dict[tuple[int, str], int], ...]:
        exact = {
            key: row for row, key in enumerate(zip(self.roles.tolist(), self.paths, strict=True))
        }
        return exact, {(role, _path_key(path)): row for (role, path), row in exact.items()}

    @functools.cached_property
    def _by_content(self) -> dict[str, list[int]]:
        rows = collections.defaultdict(list)
        for row, content in enumerate(self.contents):
            rows[content].append(row)
        return rows


def _path_key(path: str) -> str:
    return unicodedata.normalize("NFC", path.strip().replace("\\", "/").removeprefix("./"))
