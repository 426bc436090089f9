"""The one error that users are meant to see."""


class FoproError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""
