"""Progress bars with time left, on stderr."""

import logging
import sys

import jax
from tqdm.auto import tqdm


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """A bar that shows after a second, on the first host, unless logging is set to be quiet.

    One with no description stays hidden.
    """
    is_quiet = logging.getLogger("fopro_jax").level > logging.INFO
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        delay=1,
        mininterval=0.2 if sys.stderr.isatty() else 5,
        disable=is_quiet or not description or jax.process_index() > 0,
    )
