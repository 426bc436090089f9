r"""The AFR paper's Table 4: features from any source, with and without AFR.

fopro fewshot --config afr_table4 --features FILE...
fopro fewshot --config afr_table4 --features a/novel.plk b/novel.hdf5 \
    --base-features a/base.plk b/base.hdf5 --names words.txt

Measured results are in docs/measurements.md.
"""

from fopro_jax.configs._study import methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    rivals = methods("baseline", "matchingnet", "protonet", "meta_baseline", "lrdc")
    return study(rivals | methods("afr", "posterior"), "test")
