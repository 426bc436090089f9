"""The default recipe on DINOv2-small alone: a download of 88 MB, but it reads no class names.

fopro train --config light --web web --real real --test test --workdir run

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.preset = "light"
    config.encoders = ("encoder",)
    return config
