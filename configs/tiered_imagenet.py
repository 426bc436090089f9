"""A few-shot encoder for Tiered-ImageNet. It is used as `mini_imagenet` is.

fopro train --config tiered_imagenet --web tiered/train --workdir run
fopro extract tiered --run run --names words.txt --output tiered.npz

It has no measured result: this schedule has not been run on the whole set.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import mini_imagenet


def get_config(encoder: str = "resnet12") -> ConfigDict:
    config = mini_imagenet.get_config(encoder)
    config.preset = f"tiered_imagenet:{encoder}"
    config.batch_size = 512
    config.epochs = (118.0, 0.0, 0.0, 2.0)
    config.optimizer.drop_epochs = (40.0, 80.0)
    return config
