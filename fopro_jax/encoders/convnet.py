"""Plain stacks of convolutions: the demo's small network, and few-shot learning's Conv4."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.cpu_routes import max_pool
from fopro_jax.encoders.layers import BatchNorm, Conv, conv_bn, pooled


def _plain_block(x: jax.Array, groups: BatchGroups | None, *, width: int, stride: int) -> jax.Array:
    return nn.relu(conv_bn(x, groups, "", width, 3, stride))


class ConvNet(Encoder):
    """Four convolutions, for small images on a CPU. Strides are cheaper than pooling."""

    @nn.nowrap
    def blocks(self) -> list[Block]:
        layers = [(16, 1), (32, 2), (64, 2), (128, 2)]
        return pooled(
            [
                Block(partial(_plain_block, width=width, stride=stride), f"{index}.")
                for index, (width, stride) in enumerate(layers)
            ]
        )


def _conv4_block(x: jax.Array, groups: BatchGroups | None) -> jax.Array:
    x = Conv(64, use_bias=True, name="conv")(x)
    return nn.relu(max_pool(BatchNorm(name="bn")(x, groups)))


class Conv4(Encoder):
    """Conv4 as in FEAT (Ye et al., 2020), whose closing 5x5 max pool is global at 84 px."""

    @nn.nowrap
    def blocks(self) -> list[Block]:
        blocks = [Block(_conv4_block, f"{index}.", {"conv": "0", "bn": "1"}) for index in range(4)]
        return pooled(blocks, lambda x: x.max((1, 2)).astype(jnp.float32))
