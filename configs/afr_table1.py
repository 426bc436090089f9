"""The AFR paper's Table 1: the two attentions, under cross-entropy alone.

fopro fewshot --config afr_table1 --features FILE

The paper's first row is `baseline`. The second row here, which it lacks, separates what the
related prototypes earn from what the attentions earn.

Measured results are in docs/measurements.md.
"""

from fopro_jax.configs._study import CROSS_ENTROPY_ONLY, afr, methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    attentions = {
        "prototypes, no attention": (False, False),
        "channel attention": (False, True),
        "instance attention": (True, False),
        "both attentions": (True, True),
    }
    rows = {
        label: afr(instance_attention=instance, channel_attention=channel, **CROSS_ENTROPY_ONLY)
        for label, (instance, channel) in attentions.items()
    }
    return study(methods("baseline") | rows, "val")
