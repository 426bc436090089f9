"""The default recipe on DINOv2-small alone: a download of 88 MB, and class names mean nothing.

fopro train --config light --web web --real real --test test --workdir run
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.partner.name = "none"
    return config
