"""The default recipe on DINOv2-small alone: a download of 88 MB, but it reads no class names.

fopro train --config light --web web --real real --test test --workdir run

Measured: 81.5% mean accuracy at K = 1 and 4, against the default's 88.7% (docs/recipe.md).
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.preset = "light"
    config.encoders = ("encoder",)
    return config
