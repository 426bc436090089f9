"""FoPro adapts DINOv2 to the scrape, and that stands beside the frozen encoders.

fopro train --config finetune --web web --real real --test test --workdir run

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.preset = "finetune"
    config.batch_size = 32
    config.epochs = (2.0, 1.0, 1.0, 3.0)
    config.encoder.trained_share = 0.2

    config.optimizer.warmup_epochs = 0.5
    config.fopro.encoder_momentum = 0.9
    config.fopro.prototype_momentum = 0.99
    config.fopro.relation_rate = 1e-2
    return config
