"""Where the bytes of an image come from."""

import dataclasses
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from fopro_jax.data.images import UnreadableImage

MAX_FILE_BYTES = 512 * 2**20


class Store(Protocol):
    """Finds images by their path in an ImageSet. Thread-safe and picklable."""

    def read(self, path: str) -> bytes:
        """The encoded image. Raises UnreadableImage."""

    def file(self, path: str) -> Path | None:
        """The image's own file, if it has one."""

    def stamp(self, paths: Sequence[str]) -> str:
        """Text that changes when these images do, found without opening them."""


@dataclasses.dataclass(frozen=True)
class Files:
    """One file per image. A stamp covers an even sample of `max_stamped` files, or all."""

    root: Path
    max_stamped: int | None = None

    def read(self, path: str) -> bytes:
        return read_file(self.root / path)

    def file(self, path: str) -> Path:
        return self.root / path

    def stamp(self, paths: Sequence[str]) -> str:
        stride = 1 + len(paths) // self.max_stamped if self.max_stamped else 1
        return " ".join(file_stamp(self.root / path) for path in paths[::stride])


def read_file(file: str | Path, offset: int = 0, length: int | None = None) -> bytes:
    """A regular file's bytes, or a range of them. Raises UnreadableImage."""
    try:
        status = Path(file).stat()
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
            raise UnreadableImage("not a regular file")
        length = status.st_size if length is None else length
        if offset + length > status.st_size:
            raise UnreadableImage("cut off")
        if length > MAX_FILE_BYTES:
            raise UnreadableImage(f"larger than {MAX_FILE_BYTES // 2**20} MiB")
        with Path(file).open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except FileNotFoundError as error:
        raise UnreadableImage("missing file") from error
    except OSError as error:
        raise UnreadableImage(f"cannot be read ({error.strerror})") from error
    except UnicodeEncodeError as error:
        raise UnreadableImage("its name needs a UTF-8 locale") from error


def file_stamp(file: Path) -> str:
    try:
        status = file.stat()
    except (OSError, UnicodeEncodeError):
        return "missing"
    return f"{status.st_size}:{status.st_mtime_ns}"
