"""The AFR paper's Table 5: base classes from one set, and novel classes from others.

fopro fewshot --config afr_table5 --base-features mini.npz --features dtd.npz omniglot.npz

The config `cross_domain` makes these files.

Measured results are in docs/measurements.md.
"""

from fopro_jax.configs._study import methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return study(methods("simpleshot", "zn", "tcpr", "afr", "posterior"), "test", shots=(1,))
