"""The AFR paper's Table 5: base classes from one set, and novel classes from others.

fopro fewshot --config afr_table5 --base-features mini.npz --features dtd.npz omniglot.npz

The config `cross_domain` makes these files.

Measured on DTD with Conv4 features, over 100 episodes (docs/measurements.md): 38.24% for
`simpleshot`, 36.84% for `afr` and 43.63% for `posterior`.
"""

from fopro_jax.configs._study import methods, study
from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return study(methods("simpleshot", "zn", "tcpr", "afr", "posterior"), "test", shots=(1,))
