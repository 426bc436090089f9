"""Replaces the files of a run folder all at once, as far as any reader can tell.

The new run is built in NEXT. Renaming that to `.ready` is the one step that decides; its files then
move into place one by one, which the next writer finishes if this one is killed.
"""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from fopro_jax.formats.files import read_json, write_json

NEXT = ".next"
_READY, _CONTENTS = ".ready", ".contents.json"


def locate(run: Path, name: str) -> Path:
    """Where a file of the run is, even if a replacement was cut short. It may not exist."""
    ready = run / _READY
    if (ready / _CONTENTS).exists():
        is_moved = read_json(ready / _CONTENTS).get(name, True) and not (ready / name).exists()
        return run / name if is_moved else ready / name
    return run / name


def publish(run: Path, names: Sequence[str]) -> None:
    """Puts NEXT's files in place of those of these names. Those that it lacks are removed."""
    write_json(run / NEXT / _CONTENTS, {name: (run / NEXT / name).exists() for name in names})
    (run / NEXT).rename(run / _READY)
    finish_publishing(run)


def finish_publishing(run: Path) -> None:
    ready = run / _READY
    if (ready / _CONTENTS).exists():
        for name, is_there in read_json(ready / _CONTENTS).items():
            if Path(name).name != name or name.startswith("."):
                continue  # A run folder may come from anywhere, and must not name other files.
            if not is_there or (ready / name).is_dir():
                remove([run / name])
            if (ready / name).exists():
                (ready / name).replace(run / name)
        (ready / _CONTENTS).unlink()
    remove([ready])


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
