r"""FoPro on Google500, tested on its 500 ImageNet classes. K follows the colon.

fopro train --config google500:16 --config.encoder.weights=MoPro_V1_epoch90.tar \
    --web web_train_tf.txt --web-root webvision --real fewshot_16_shot.txt --real-root imagenet \
    --test imagenet_val_tf.txt --test-root imagenet --workdir run

The paper's top-1 / top-5, not reproduced here: 68.59 / 86.03 at K=0, 69.11 / 86.19 at K=1
and 72.02 / 89.38 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.large_scale(500, shots)
