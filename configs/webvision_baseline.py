r"""A baseline on WebVision1k or Google500, from scratch. The method follows the colon.

In the authors' dataset/ folder:

fopro train --config webvision_baseline:mopro \
    --web webvision1k/filelist/train_filelist_webvision_1k_usable_tf.txt \
    --web-root webvision1k/tfrecord_webvision_train \
    --test webvision1k/filelist/val_imagenet_1k_usable_tf.txt \
    --test-root webvision1k/tfrecord_imgnet_val --workdir run

It has no measured result here.
The FoPro paper's top-1 on ImageNet1k: vanilla 65.70, MoPro 67.80.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import _paper


def get_config(method: str = "vanilla") -> ConfigDict:
    config = _paper.large_scale("webvision1k", 1000, shots="")
    config.preset = f"webvision_baseline:{method}"
    config.method = method
    config.epochs = (0.0, 0.0, 0.0, 90.0)
    config.epoch_share = 1.0
    config.encoder.weights = "random"
    config.views.weak.update(min_area=0.2, ops=())
    config.views.strong.update(min_area=0.2, ops=("jitter", "grey", "blur"))
    config.optimizer.learning_rate = 0.1
    if method == "mopro":
        config.optimizer.update(warmup_epochs=0.0, drop_epochs=(40.0, 80.0))
    if method == "scc":
        config.encoder.name = "resnet50d"
    return config
