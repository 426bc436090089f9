"""The one error that users are meant to see, and help with wording it."""

from collections.abc import Sequence


class FoproError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 file`, or `2,000 files`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, quoted, for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest
