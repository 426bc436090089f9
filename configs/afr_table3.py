"""The AFR paper's Table 3: other regularisers of the same classifier.

fopro fewshot --config afr_table3 --features FILE

Measured results are in docs/measurements.md.
"""

from fopro_jax.configs._study import afr, methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    rows = {"afr, prototypes only": afr(train_on_shots=False), "afr": afr()}
    return study(methods("baseline", "cutmix", "mixup", "cutout") | rows, "val")
