"""The AFR paper's Figure 4: accuracy against the number of related base classes.

fopro fewshot --config afr_figure4 --features FILE

As in the paper, it uses instance attention and cross-entropy alone, and 0 is `baseline`. Counts
may follow a colon: afr_figure4:1,2,3.

Measured results are in docs/measurements.md.
"""

import re

from fopro_jax.configs._study import CROSS_ENTROPY_ONLY, afr, study
from ml_collections import ConfigDict

from fopro_jax.errors import FoproError


def get_config(counts: str = "1,2,3,4,8,16,64") -> ConfigDict:
    if not re.fullmatch(r"\d+(,\d+)*", counts):
        raise FoproError(f"Give counts after the colon, as in afr_figure4:1,2,3, not {counts!r}.")
    rows = {
        count: afr(related=int(count), channel_attention=False, **CROSS_ENTROPY_ONLY)
        for count in counts.split(",")
    }
    config = study({"0": {"method": "baseline"}} | rows, "val")
    config.study.row_title = "Related base classes"
    config.study.plot = "afr_figure4.png"
    return config
