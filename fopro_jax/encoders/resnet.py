"""ResNet-18, ResNet-50 (He et al., 2016) and ResNet-50-D (He et al., 2019).

Block 0 is the stem, and each residual unit is one block. PyTorch keys are torchvision's and timm's.
"""

from functools import partial

import flax.linen as nn
import jax

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.cpu_routes import max_pool
from fopro_jax.encoders.layers import conv_bn, pooled

_DEEP_STEM_NAMES = {
    "conv1": "conv1.0",
    "bn1": "conv1.1",
    "conv2": "conv1.3",
    "bn2": "conv1.4",
    "conv3": "conv1.6",
    "bn3": "bn1",
}


def _stem(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    return nn.relu(max_pool(conv_bn(x, groups, "1", 64, 7, stride=2), 3, padding=1))


def _deep_stem(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    x = nn.relu(conv_bn(x, groups, "1", 32, 3, stride=2))
    x = nn.relu(conv_bn(x, groups, "2", 32, 3))
    return nn.relu(max_pool(conv_bn(x, groups, "3", 64, 3), 3, padding=1))


def _residual_unit(
    x: jax.Array,
    groups: BatchGroups | None,
    *,
    width: int,
    stride: int,
    bottleneck: bool,
    variant_d: bool,
) -> jax.Array:
    if bottleneck:
        y = nn.relu(conv_bn(x, groups, "1", width, 1))
        y = nn.relu(conv_bn(y, groups, "2", width, 3, stride))
        y = conv_bn(y, groups, "3", 4 * width, 1)
    else:
        y = nn.relu(conv_bn(x, groups, "1", width, 3, stride))
        y = conv_bn(y, groups, "2", width, 3)
    if variant_d and stride == 2:
        x, stride = nn.avg_pool(x, (2, 2), (2, 2), "SAME", count_include_pad=False), 1
    if x.shape != y.shape:
        x = conv_bn(x.astype(y.dtype), groups, "_shortcut", y.shape[-1], 1, stride)
    return nn.relu(x + y)


class ResNet(Encoder):
    """A residual network.

    Attributes:
      depths: the number of residual units in each stage.
      bottleneck: whether a unit is 1x1, 3x3, 1x1 and widens four times, or is two 3x3.
      variant_d: three 3x3 convolutions in the stem, and average pooling in strided shortcuts.
    """

    depths: tuple[int, ...] = (3, 4, 6, 3)
    bottleneck: bool = True
    variant_d: bool = False

    @nn.nowrap
    def blocks(self) -> list[Block]:
        blocks = [Block(_deep_stem, "", _DEEP_STEM_NAMES) if self.variant_d else Block(_stem)]
        conv_at = 1 if self.variant_d else 0  # The pooling layer comes first.
        names = {
            "conv_shortcut": f"downsample.{conv_at}",
            "bn_shortcut": f"downsample.{conv_at + 1}",
        }
        for stage, depth in enumerate(self.depths):
            for unit in range(depth):
                run = partial(
                    _residual_unit,
                    width=64 * 2**stage,
                    stride=2 if stage > 0 and unit == 0 else 1,
                    bottleneck=self.bottleneck,
                    variant_d=self.variant_d,
                )
                blocks.append(Block(run, f"layer{stage + 1}.{unit}.", names))
        return pooled(blocks)
