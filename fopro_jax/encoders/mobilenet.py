"""MobileNetV3-large (Howard et al., 2019), with timm's PyTorch keys.

Block 0 is the stem, each unit is one block, and the last block pools and widens.
"""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.layers import BatchNorm, Conv, DepthwiseConv, conv_bn
from fopro_jax.encoders.operators import average_pool, hard_gate

# By stage, the fields of each `_Unit`.
_STAGES = (
    ((0, 3, 1, 0, 16),),
    ((64, 3, 2, 0, 24), (72, 3, 1, 0, 24)),
    ((72, 5, 2, 24, 40), (120, 5, 1, 32, 40), (120, 5, 1, 32, 40)),
    ((240, 3, 2, 0, 80), (200, 3, 1, 0, 80), (184, 3, 1, 0, 80), (184, 3, 1, 0, 80)),
    ((480, 3, 1, 120, 112), (672, 3, 1, 168, 112)),
    ((672, 5, 2, 168, 160), (960, 5, 1, 240, 160), (960, 5, 1, 240, 160)),
)
_RELU_STAGES = 3
_FIRST_NAMES = {"conv2": "conv_dw", "bn2": "bn1", "conv3": "conv_pw", "bn3": "bn2"}
_NAMES = {"conv1": "conv_pw", "conv2": "conv_dw", "conv3": "conv_pwl"} | {
    name: f"se.conv_{name}" for name in ("reduce", "expand")
}


class _Unit(NamedTuple):
    """An inverted residual. A width of 0 leaves out the expansion, or squeeze and excitation."""

    hidden: int
    size: int
    stride: int
    squeezed: int
    width: int
    activation: Callable[[jax.Array], jax.Array]

    def run(self, x: jax.Array, groups: BatchGroups | None) -> jax.Array:
        y = self.activation(conv_bn(x, groups, "1", self.hidden, 1)) if self.hidden else x
        y = DepthwiseConv(self.size, self.stride, name="conv2")(y)
        y = self.activation(BatchNorm(name="bn2")(y, groups))
        if self.squeezed:
            squeezed = nn.relu(_pooled_conv(y, self.squeezed, "reduce"))
            y *= hard_gate(Conv(y.shape[-1], 1, use_bias=True, name="expand")(squeezed))
        y = conv_bn(y, groups, "3", self.width, 1)
        return x + y if x.shape == y.shape else y


def _hard_swish(x: jax.Array) -> jax.Array:
    return x * hard_gate(x)


def _pooled_conv(x: jax.Array, width: int, name: str) -> jax.Array:
    """[B, H, W, C] -> [B, 1, 1, width]."""
    return Conv(width, 1, use_bias=True, name=name)(average_pool(x).astype(x.dtype))


def _plain(x: jax.Array, groups: BatchGroups | None, *, shape: tuple[int, int, int]) -> jax.Array:
    return _hard_swish(conv_bn(x, groups, "1", *shape))


def _head(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    features = _hard_swish(_pooled_conv(x, 1280, "conv_head"))
    return features.reshape(x.shape[0], -1).astype(jnp.float32)


class MobileNetV3(Encoder):
    # Its weights had bicubic, which takes as long as the network does.
    resampling: ClassVar[str] = "bilinear"

    @nn.nowrap
    def blocks(self) -> list[Block]:
        units = [
            Block(
                _Unit(*fields, nn.relu if stage < _RELU_STAGES else _hard_swish).run,
                f"blocks.{stage}.{place}.",
                _NAMES if stage else _FIRST_NAMES,
            )
            for stage, rows in enumerate(_STAGES)
            for place, fields in enumerate(rows)
        ]
        return [
            Block(partial(_plain, shape=(16, 3, 2)), "", {"conv1": "conv_stem"}),
            *units,
            Block(partial(_plain, shape=(960, 1, 1)), "blocks.6.0.", {"conv1": "conv"}),
            Block(_head),
        ]
