r"""FoPro on Google500, tested on its 500 ImageNet classes. K follows the colon.

In the authors' dataset/ folder:

fopro train --config google500:16 --config.encoder.weights=MoPro_V1_epoch90.tar \
    --web webvision1k/filelist/train_filelist_google_500_usable_tf.txt \
    --web-root webvision1k/tfrecord_webvision_train \
    --real imgnet_g500/fewshot_16_shot.txt --real-root webvision1k/tfrecord_imgnet_train \
    --test webvision1k/filelist/val_imagenet_500_usable_tf.txt \
    --test-root webvision1k/tfrecord_imgnet_val --workdir run

It has no measured result here.
The paper's top-1 / top-5: 68.59 / 86.03 at K=0, 69.11 / 86.19 at K=1
and 72.02 / 89.38 at K=16.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(shots: str = "") -> ConfigDict:
    return _paper.large_scale("google500", 500, shots)
