"""A limit on what the threads of a process hold at once."""

import contextlib
import threading
from collections.abc import Iterator


class Budget:
    """A semaphore whose users each take an amount. One that wants it all runs alone."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._returned = threading.Condition()
        self._next_in_line = threading.Lock()  # Small users could otherwise starve a large one.

    @contextlib.contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        amount = min(amount, self._total)
        with self._next_in_line, self._returned:
            self._returned.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._returned:
                self._free += amount
                self._returned.notify()
