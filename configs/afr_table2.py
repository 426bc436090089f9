"""The AFR paper's Table 2: the losses, with both attentions.

fopro fewshot --config afr_table2 --features FILE

Measured results are in docs/measurements.md.
"""

from fopro_jax.configs._study import CROSS_ENTROPY_ONLY, afr, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    rows = {
        "CE": afr(**CROSS_ENTROPY_ONLY),
        "CE + MSE": afr(contrastive_weight=0.0),
        "CE + SC": afr(mse_weight=0.0),
        "CE + SC + MSE": afr(),
    }
    return study(rows, "val")
