"""What the presets of the FoPro paper share. docs/papers/repeating.md lists their departures."""

from ml_collections import ConfigDict

from fopro_jax.configs import default
from fopro_jax.errors import FoproError


def fine_grained(name: str, classes: int, shots: str) -> ConfigDict:
    """WebFG496: a B-CNN on ImageNet's VGG-16."""
    config = _common(name, classes, shots)
    config.image_size = 448
    config.batch_size = 64
    config.epochs = (20.0, 5.0, 20.0, 175.0)
    config.encoder.name = "bcnn"
    config.encoder.weights = "pretrained"
    config.encoder.group_size = 16

    config.views.weak.update(min_area=0.2, ops=("random_ops",))
    config.views.strong.update(min_area=0.2, ops=("random_ops", "grey", "jitter"))
    config.optimizer.update(name="adam", learning_rate=1e-4, weight_decay=1e-8, frozen_epochs=5.0)
    # The paper gives a queue of 8192 for all sets; the authors' runs on these used 2048.
    config.fopro.update(hidden_width=0, queue_length=2048, web_anchors=16)
    config.baselines.coteaching.warm_up = config.baselines.peer_learning.warm_up = 0.05
    return config


def large_scale(name: str, classes: int, shots: str) -> ConfigDict:
    """WebVision: a ResNet-50 that starts from MoPro's, as in the authors' scripts."""
    config = _common(name, classes, shots)
    config.image_size = 224
    config.batch_size = 256
    config.epochs = (15.0, 5.0, 10.0, 30.0)
    # The authors draw a quarter of each class, and their sampler repeats it to the full length.
    config.epoch_share = 0.25
    config.encoder.name = "resnet50"
    # Not `pretrained`: those weights have seen all of ImageNet, the real domain of this task.
    config.encoder.weights = "MoPro_V1_epoch90.tar"
    config.encoder.group_size = 32

    config.views.weak.update(min_area=0.8, ops=("lighting",))
    config.views.strong.update(min_area=0.8, ops=("random_ops", "grey", "jitter", "lighting"))
    config.optimizer.update(name="sgd", learning_rate=0.01, weight_decay=1e-4, frozen_epochs=0.0)
    config.fopro.update(hidden_width=2048, queue_length=8192, web_anchors=50)
    config.baselines.cleannet.steps = 50_000
    return config


def _common(name: str, classes: int, shots: str) -> ConfigDict:
    config = default.get_config()
    config.preset = f"{name}:{shots}"
    config.method = "fopro_paper"
    if shots:
        if not shots.isdecimal():
            raise FoproError(f"A preset takes K after its colon, as in web_bird:4, not {shots!r}.")
        config.shots = int(shots)
    config.shot_seed = 1
    config.shot_share = 0.0
    config.min_epoch_steps = 1
    config.find_copies = False
    config.checkpoint_seconds = 600.0

    config.encoder.trained_share = 1.0
    config.views.update(crop_fraction=0.875, test=("centre",), shots=("centre",), flip=True)
    config.optimizer.update(encoder_rate_scale=1.0, warmup_epochs=5.0, drop_epochs=())
    config.fopro.update(
        embedding_width=128,
        encoder_momentum=0.999,
        prototype_momentum=0.999,
        margin=0.5,
        temperature=0.1,
        alpha=10.0,
        sigma=40 / classes,  # The authors hold half the sum over classes to 20.
        beta=0.5,
        gamma=0.6,
        relation="learned",
        relation_rate=1e-4,
    )
    return config
