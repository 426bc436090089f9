"""The one error that users are meant to see, and help with wording it."""

import contextlib
from collections.abc import Iterator, Sequence


class FoproError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


@contextlib.contextmanager
def explaining_memory(advice: str) -> Iterator[None]:
    """Running out of memory in here, on the host or on a device, gives this advice."""
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        words = ("RESOURCE_EXHAUSTED", "Out of memory")
        if not isinstance(error, MemoryError) and not any(word in str(error) for word in words):
            raise
        raise FoproError(f"Out of memory. {advice}") from error


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 file`, or `2,000 files`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, quoted, for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest
