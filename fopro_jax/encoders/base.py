"""What every image encoder is: a list of blocks, of which any range can run on its own."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from fopro_jax.data.augment import IMAGENET, PixelScale, normalize
from fopro_jax.encoders.merging import Merged

Variables = dict[str, Any]


@struct.dataclass
class BatchGroups:
    """Which images of a training batch share their batch-norm statistics.

    Attributes:
      ids: int[B], the group of each image on this device; -1 keeps an image out of all of them.
      count: the number of groups in the global batch.
      axis_name: the device axis over which the global batch is spread, if any.
    """

    ids: jax.Array
    count: int = struct.field(pytree_node=False)
    axis_name: str | None = struct.field(pytree_node=False, default=None)


# Between blocks, images are one array, or `Merged` in a quick encoder.
BlockFn = Callable[[Any, BatchGroups | None], Any]


@dataclasses.dataclass(frozen=True)
class Block:
    """A step of an encoder, and where a PyTorch state dict keeps its weights.

    Attributes:
      run: creates named Flax layers and applies them, computing in the dtype of its input.
      torch_prefix: what precedes the name of each layer in a PyTorch key.
      torch_names: PyTorch's names for the layers that it names differently.
    """

    run: BlockFn
    torch_prefix: str = ""
    torch_names: Mapping[str, str] = dataclasses.field(default_factory=dict)


class _BlockScope(nn.Module):
    run: BlockFn

    @nn.compact
    def __call__(self, x: Any, groups: BatchGroups | None) -> Any:
        return self.run(x, groups)


class Encoder(nn.Module):
    """Images to feature vectors. A subclass lists its `blocks`; the last one ends with pooling.

    Attributes:
      dtype: the compute dtype. Parameters and batch statistics stay float32.
      remat: whether the backward pass recomputes each block instead of storing its insides.
    """

    dtype: Any = jnp.float32
    remat: bool = False

    # The preprocessing that the weights were trained with.
    pixel_scale: ClassVar[PixelScale] = IMAGENET
    resampling: ClassVar[str] = "bicubic"  # Or bilinear.

    @nn.nowrap
    def normalize(self, images: Any) -> jax.Array:
        """uint8[..., 3] to what block 0 takes."""
        return normalize(images, self.dtype, self.pixel_scale)

    @nn.nowrap
    def input_shape(self, size: int) -> tuple[int, ...]:
        return size, size, 3

    @nn.nowrap
    def blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    @property
    def num_blocks(self) -> int:
        return len(self.blocks())

    @nn.nowrap
    def quick(self, size: int) -> tuple["Encoder", int]:
        """An encoder and an image size that give roughly the same features for less work.

        It takes the same variables, and runs only as a whole.
        """
        return self, size

    @nn.nowrap
    def canonical_torch_key(self, key: str) -> str:
        """Rewrites a key from another PyTorch layout of this network to the blocks' layout."""
        return key

    @nn.compact
    def __call__(
        self,
        x: jax.Array,
        *,
        groups: BatchGroups | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> jax.Array:
        """Runs blocks start..stop-1, which need only their own variables.

        Args:
          x: float[B, H, W, 3], from `normalize`, if `start` is 0;
            otherwise the output of block start-1.
          groups: the batch-norm groups when training; None uses the running statistics.

        Returns:
          The output of block stop-1, which is float32[B, D] for the last block.
        """
        blocks = self.blocks()
        stop = len(blocks) if stop is None else stop
        if not 0 <= start <= stop <= len(blocks):
            raise ValueError(f"Blocks {start}:{stop} are not a range within 0:{len(blocks)}.")
        scope: Any = nn.remat(_BlockScope) if self.remat else _BlockScope
        for index in range(start, stop):
            x = x if isinstance(x, Merged) else x.astype(self.dtype)
            x = scope(blocks[index].run, name=block_name(index))(x, groups)
        return x


def block_name(index: int) -> str:
    return f"block_{index:02d}"


def select_blocks(variables: Mapping[str, Any], start: int, stop: int) -> Variables:
    """The variables of blocks start..stop-1, in every collection."""
    names = {block_name(index) for index in range(start, stop)}
    return {
        collection: {name: block for name, block in blocks.items() if name in names}
        for collection, blocks in variables.items()
    }
