"""The AFR paper's Table 3: other regularisers of the same classifier.

fopro fewshot --config afr_table3 --features FILE

Measured at one shot on Mini-ImageNet with Conv4 features (docs/measurements.md):
over 100 episodes, 48.27% for `baseline` and 56.39% for `afr`.
"""

from fopro_jax.configs._study import afr, methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    rows = {"afr, prototypes only": afr(train_on_shots=False), "afr": afr()}
    return study(methods("baseline", "cutmix", "mixup", "cutout") | rows, "val")
