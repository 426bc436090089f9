"""Holds back Ctrl-C and SIGTERM, so that the loop can save between two steps."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator

from fopro_jax.training.hosts import any_host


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

    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if any_host([request.is_set])[0]:
        raise KeyboardInterrupt("Stopped. The same command goes on from here.")
