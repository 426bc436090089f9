"""The frozen encoders teach MobileNetV3, and the model is that network alone.

fopro train --config mobile --web web --real real --unlabelled photos --workdir run

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import finetune


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.preset = "mobile"
    config.encoders = ("siglip2_base", "dinov2_small")
    config.student.alone = True
    config.encoder.update(name="mobilenetv3", trained_share=0.76)  # From its 40-channel stage on.
    config.views.update(test=("trimmed",), shots=("trimmed",))
    config.views.weak.min_area = 0.25
    config.adapt.update(image_size=160, hold_out_until=0.4)
    config.fopro.encoder_momentum = 0.95

    config.epochs, config.min_epoch_steps = (0.0, 0.0, 0.0, 5.0), 60
    config.optimizer.update(encoder_rate_scale=0.7, warmup_epochs=0.5, layer_decay=1.0)
    return config
