"""The default recipe on SigLIP 2 large and DINOv2 large, for an accelerator. It downloads 4.8 GB.

fopro train --config large --web web --real real --workdir run
fopro train --config large:finetune --web web --real real --workdir run

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default, finetune
from fopro_jax.errors import FoproError


def get_config(kind: str = "") -> ConfigDict:
    if kind not in ("", "finetune"):
        raise FoproError(f"There is no config large:{kind}. Use large, or large:finetune.")
    config = (finetune if kind else default).get_config()
    config.preset = f"large:{kind}".removesuffix(":")
    config.encoders = ("siglip2_large", "encoder")
    config.encoder.name = "dinov2_large"
    config.image_size = 252  # SigLIP 2 takes the nearest that it can, which is its own 256.
    if kind:
        config.optimizer.layer_decay **= 0.5  # It has twice the layers.
    return config
