"""Progress bars with time left, on stderr."""

import logging
import sys
import time

import jax
from tqdm.auto import tqdm


class _Bar(tqdm):
    """Its clock starts at the first update, which has waited for compiling and for workers."""

    n: float
    _has_started = False

    def update(self, n: float | None = 1) -> bool | None:
        if self._has_started or self.disable:
            return super().update(n)
        self._has_started = True
        self.initial = self.last_print_n = self.n = self.n + (n or 0)
        self.start_t = self.last_print_t = time.time()
        return None


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar that shows after a second, on the first host, unless logging is set to be quiet.

    One with no description stays hidden.
    """
    is_quiet = logging.getLogger("fopro_jax").level > logging.INFO
    # Asking a lone process for its index would start the accelerator.
    is_other_host = jax.distributed.is_initialized() and jax.process_index() > 0
    return _Bar(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=1,
        miniters=1,
        mininterval=0.2 if sys.stderr.isatty() else 5,
        disable=is_quiet or not description or not total or is_other_host,
    )
