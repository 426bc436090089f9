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
    config.epochs = (0.0, 0.0, 0.0, 6.5)
    config.encoder.trained_share = 0.6  # The last 8 of its 12 layers.
    # Small crops show the detail of a large image, at the cost of a small one.
    config.views.weak.min_area = 0.15
    config.views.weak.ops = ("tilt", "exposure", "defocus")

    config.optimizer.update(encoder_rate_scale=0.06, weight_decay=0.0, warmup_epochs=0.65)
    config.optimizer.update(layer_decay=0.85, clip_norm=1.0)
    config.fopro.update(encoder_momentum=0.0, prototype_momentum=0.95, relation="cosine")
    config.fopro.update(temperature=1 / 12, beta=0.0, margin=0.1)
    return config
