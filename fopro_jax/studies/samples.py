"""Small tasks that are drawn offline, for the tutorial, the demo and the notebooks."""

import tempfile
from pathlib import Path

import numpy as np

from fopro_jax.errors import FoproError
from fopro_jax.formats.paths import check_unused
from fopro_jax.formats.tables import write_csv
from fopro_jax.studies.digits import write_digits
from fopro_jax.studies.symbols import write_symbols

_WRITERS = {"symbols": write_symbols, "digits": write_digits}


def write_sample(folder: str | Path, kind: str = "symbols") -> Path:
    """Writes web/, real/, test/ and truth.csv into a new folder, which appears only once whole.

    Args:
        kind: `symbols` is about 130 pictures, for the default recipe. Its new/ and field/ each
            show one more class. `digits` is about 3,800, enough to train a network from scratch.
    """
    if kind not in _WRITERS:
        raise FoproError(f"There is no sample {kind!r}. Choose from: {', '.join(_WRITERS)}.")
    root = check_unused(folder)
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=".") as scratch:
        made = Path(scratch, kind)
        truth = _WRITERS[kind](made, np.random.default_rng(0))
        with (made / "truth.csv").open("w", newline="") as stream:
            write_csv(stream, ("path", "given_label", "true_label", "kind"), truth)
        made.rename(root)
    return root
