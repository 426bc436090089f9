"""The demo: a small network from scratch, on printed digits for the web and written ones for real.

fopro demo

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default


def get_config() -> ConfigDict:
    config = default.get_config()
    config.preset = "demo"
    config.method = "fopro_paper"
    config.image_size = 16
    config.batch_size = 64
    config.epochs = (4.0, 2.0, 2.0, 12.0)

    config.encoder.name = "convnet"
    config.encoder.weights = "random"
    config.encoder.trained_share = 1.0

    config.views.test = config.views.shots = ("centre",)
    config.views.flip = False
    config.views.weak.min_area = 0.7
    config.views.strong.min_area = 0.6
    config.views.strong.ops = ("blur",)

    config.optimizer.learning_rate = 3e-3
    config.optimizer.encoder_rate_scale = 1.0
    config.fopro.embedding_width = 32
    config.fopro.hidden_width = 128
    config.fopro.queue_length = 512
    config.fopro.encoder_momentum = 0.9
    config.fopro.prototype_momentum = 0.99
    config.fopro.relation_rate = 1e-2
    return config
