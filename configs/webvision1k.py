r"""FoPro on WebVision1k, tested on ImageNet. K follows the colon.

fopro train --config webvision1k:16 --config.encoder.weights=MoPro_V1_epoch90.tar \
    --web web_train_tf.txt --web-root webvision --real fewshot_16_shot.txt --real-root imagenet \
    --test imagenet_val_tf.txt --test-root imagenet --workdir run

The paper's top-1 / top-5, not reproduced here: 67.03 / 85.57 at K=0, 67.55 / 86.31 at K=1
and 68.83 / 87.83 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.large_scale(1000, shots)
