"""The bilinear CNN (Lin et al., 2015) on VGG-16. Each convolution is one block."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp

from fopro_jax.encoders.base import BatchGroups, Block, Encoder
from fopro_jax.encoders.cpu_routes import max_pool
from fopro_jax.encoders.layers import Conv, pooled

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))  # Width, convolutions.


def bilinear_pool(x: jax.Array) -> jax.Array:
    """The root of the mean outer product, at unit length: [B, H, W, C] to float32[B, C * C]."""
    batch, height, width, _ = x.shape
    gram = jnp.einsum("bhwi,bhwj->bij", x, x, preferred_element_type=jnp.float32)
    squares = gram.reshape(batch, -1) / (height * width) + 1e-5
    return jnp.sqrt(squares / squares.sum(axis=1, keepdims=True))


def _layer(x: jax.Array, groups: BatchGroups | None, *, width: int, pool: bool) -> jax.Array:
    x = Conv(width, use_bias=True, name="conv")(x)
    return nn.relu(max_pool(x) if pool else x)


class BilinearCNN(Encoder):
    """VGG-16 without its last max pool, then bilinear pooling to 512 * 512 features."""

    @nn.nowrap
    def blocks(self) -> list[Block]:
        blocks = []
        position = 0  # PyTorch's `features` also counts each ReLU and pool.
        for stage, (width, depth) in enumerate(_STAGES):
            for index in range(depth):
                pool = index == depth - 1 and stage < len(_STAGES) - 1
                run = partial(_layer, width=width, pool=pool)
                blocks.append(Block(run, "features.", {"conv": str(position)}))
                position += 3 if pool else 2
        return pooled(blocks, bilinear_pool)
