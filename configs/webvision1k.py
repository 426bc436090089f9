r"""FoPro on WebVision1k, tested on ImageNet. K follows the colon.

In the authors' dataset/ folder:

fopro train --config webvision1k:16 --config.encoder.weights=MoPro_V1_epoch90.tar \
    --web webvision1k/filelist/train_filelist_webvision_1k_usable_tf.txt \
    --web-root webvision1k/tfrecord_webvision_train \
    --real imgnet_webvision1k/fewshot_16_shot.txt --real-root webvision1k/tfrecord_imgnet_train \
    --test webvision1k/filelist/val_imagenet_1k_usable_tf.txt \
    --test-root webvision1k/tfrecord_imgnet_val --workdir run

It has no measured result here.
The paper's top-1 / top-5: 67.03 / 85.57 at K=0, 67.55 / 86.31 at K=1
and 68.83 / 87.83 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.large_scale("webvision1k", 1000, shots)
