"""The AFR paper's Table 2: the losses, with both attentions.

fopro fewshot --config afr_table2 --features FILE

Measured at one shot on Mini-ImageNet with Conv4 features (docs/measurements.md):
over 100 episodes, 48.79% with CE alone and 56.39% with all three losses.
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
