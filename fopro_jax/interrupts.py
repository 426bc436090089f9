"""Holds back Ctrl-C and SIGTERM, so that the loop can save between two steps."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@dataclasses.dataclass
class StopRequest:
    is_set: bool = False


@contextlib.contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """The first signal sets the request. A second Ctrl-C interrupts at once."""
    request = StopRequest()

    def handle(number: int, frame: object) -> None:
        if request.is_set and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.is_set = True

    with _handling(handle, signal.SIGINT, signal.SIGTERM):
        yield request
    if request.is_set:
        raise KeyboardInterrupt("Stopped. The same command goes on from here.")


def sigterm_as_interrupt() -> contextlib.AbstractContextManager[None]:
    """Makes SIGTERM unwind as Ctrl-C does, which lets cache and checkpoint writes finish."""
    return _handling(signal.default_int_handler, signal.SIGTERM)


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], Any], *numbers: int) -> Iterator[None]:
    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
