"""WRN-28-10 (Zagoruyko and Komodakis, 2016), with the PyTorch keys of S2M2 and LRDC."""

from functools import partial

import flax.linen as nn
import jax

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.layers import BatchNorm, Conv, mean_features

_WIDTHS = (160, 320, 640)
_UNITS_PER_STAGE = 4


def _stem(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    return Conv(16, name="conv1")(x)


def _unit(x: jax.Array, groups: BatchGroups | None, *, width: int, stride: int) -> jax.Array:
    activated = nn.relu(BatchNorm(name="bn1")(x, groups))
    y = Conv(width, 3, stride, name="conv1")(activated)
    y = Conv(width, name="conv2")(nn.relu(BatchNorm(name="bn2")(y, groups)))
    if x.shape[-1] != width:
        x = Conv(width, 1, stride, name="conv_shortcut")(activated)
    return x + y


def _head(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    return mean_features(nn.relu(BatchNorm(name="bn1")(x, groups)))


class WideResNet(Encoder):
    """A stem, twelve pre-activation units, and a closing batch norm with pooling."""

    @nn.nowrap
    def blocks(self) -> list[Block]:
        units = [
            Block(
                partial(_unit, width=width, stride=2 if stage > 0 and unit == 0 else 1),
                f"block{stage + 1}.layer.{unit}.",
                {"conv_shortcut": "convShortcut"},
            )
            for stage, width in enumerate(_WIDTHS)
            for unit in range(_UNITS_PER_STAGE)
        ]
        return [Block(_stem), *units, Block(_head)]
