"""FoPro as published on a ResNet-18 with every layer training, small enough for a CPU.

fopro train --config finetune --web web --real real --test test --workdir run

Measured: 37.6% on clothing at K=4, against plain training's 27.9% (docs/fopro.md).
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.method = "fopro_paper"
    config.image_size = 64
    config.batch_size = 64
    config.epochs = (2.0, 1.0, 1.0, 3.0)

    config.encoder.name = "resnet18"
    config.encoder.trained_share = 1.0
    config.views.test = config.views.shots = ("centre",)

    config.optimizer.learning_rate = 2e-3
    config.optimizer.encoder_rate_scale = 0.25
    config.optimizer.warmup_epochs = 0.5
    config.fopro.encoder_momentum = 0.9
    config.fopro.prototype_momentum = 0.99
    config.fopro.relation_rate = 1e-2
    return config
