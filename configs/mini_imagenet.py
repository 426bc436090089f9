r"""A few-shot encoder for Mini-ImageNet: pretraining on its base classes, and extraction.

fopro train --config mini_imagenet --web mini/train --workdir run
fopro extract mini --run run --names names.csv --output mini.npz
fopro extract mini --config mini_imagenet:conv4 --config.encoder.weights=conv4.pth \
    --names names.csv --output mini.npz

The encoder follows the colon. --config.method=meta_baseline spends the last of the four `epochs`
on episodes. It has no measured result: this schedule has not been run on the whole set.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import default
from fopro_jax.webly import meta_baseline


def get_config(encoder: str = "resnet12") -> ConfigDict:
    config = default.get_config()
    config.preset = f"mini_imagenet:{encoder}"
    config.method = "vanilla"
    config.image_size = 84
    config.batch_size = 128
    config.epochs = (90.0, 0.0, 0.0, 10.0)
    config.min_epoch_steps = 1
    config.find_copies = False
    config.checkpoint_seconds = 600.0
    config.encoder.update(name=encoder, weights="random", trained_share=1.0, group_size=128)
    config.views.update(crop_fraction=1.0, test=("centre",), shots=("centre",), flip=True)
    config.views.weak.update(min_area=0.3, ops=("jitter",))
    config.optimizer.update(
        name="sgd", learning_rate=0.1, encoder_rate_scale=1.0, weight_decay=5e-4, warmup_epochs=1.0
    )
    config.episodic = ConfigDict(meta_baseline.Settings()._asdict())
    return config
