"""Keeps a full disk to the one message that ends the command."""

import functools
import logging
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from fopro_jax.formats.files import is_full_disk


@functools.cache
def hide_echoes() -> None:
    """A write that fails raises its error. The threads of Orbax and TensorBoard also print it, and
    each write that is still under way then finds its event loop closed."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
    sys.unraisablehook = functools.partial(_unless_echo, sys.unraisablehook)
    threading.excepthook = functools.partial(_unless_echo, threading.excepthook)


def _unless_echo(report: Callable[[Any], object], failure: Any) -> None:
    if not (is_full_disk(failure.exc_value) or str(failure.exc_value) == "Event loop is closed"):
        report(failure)
