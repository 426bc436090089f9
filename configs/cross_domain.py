r"""Features of other domains from a Mini-ImageNet encoder, for `afr_table5`.

fopro extract dtd --config cross_domain:conv4 --config.encoder.weights=conv4.pth --output dtd.npz
fopro extract tfds:dtd:test --config cross_domain --config.encoder.weights=resnet12.pth \
    --output dtd.npz

Extract the base classes with the same command. It sees each image whole, squeezed into a square,
because a central crop would cut the ends off a sign or a drawing.

It has no measured result of its own. `afr_table5` gives one for these features.
"""

from ml_collections import ConfigDict

from fopro_jax.configs import mini_imagenet


def get_config(encoder: str = "resnet12") -> ConfigDict:
    config = mini_imagenet.get_config(encoder)
    config.preset = f"cross_domain:{encoder}"
    config.views.test = ("whole",)
    return config
