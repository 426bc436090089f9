"""The ResNet-12 of few-shot learning (Oreshkin et al., 2018), without dropout or DropBlock."""

import re
from functools import partial

import flax.linen as nn
import jax

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.cpu_routes import max_pool
from fopro_jax.encoders.layers import conv_bn, pooled

_SLOPE = 0.1


def _stage(x: jax.Array, groups: BatchGroups | None, *, width: int) -> jax.Array:
    y = nn.leaky_relu(conv_bn(x, groups, "1", width, 3), _SLOPE)
    y = nn.leaky_relu(conv_bn(y, groups, "2", width, 3), _SLOPE)
    y = conv_bn(y, groups, "3", width, 3) + conv_bn(x, groups, "_shortcut", width, 1)
    return nn.leaky_relu(max_pool(y), _SLOPE)


class ResNet12(Encoder):
    """Four residual stages of three convolutions, each stage one block."""

    widths: tuple[int, ...] = (64, 160, 320, 640)

    @nn.nowrap
    def blocks(self) -> list[Block]:
        names = {"conv_shortcut": "downsample.0", "bn_shortcut": "downsample.1"}
        return pooled(
            [
                Block(partial(_stage, width=width), f"layer{stage}.0.", names)
                for stage, width in enumerate(self.widths, start=1)
            ]
        )

    @nn.nowrap
    def canonical_torch_key(self, key: str) -> str:
        # Meta-Baseline has layer1.conv1 where FEAT and MetaOptNet have layer1.0.conv1.
        return re.sub(r"\b(layer\d)\.(?=\D)", r"\1.0.", key)
