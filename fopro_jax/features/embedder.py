"""Runs encoders' frozen blocks over fixed views of many images, once for each image."""

import contextlib
import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fopro_jax.cache import DECODING, ENCODING, code_digest, scratch_dir
from fopro_jax.cpu import WIDE_VECTORS
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.views import FixedView
from fopro_jax.encoders.base import Encoder, Variables, select_blocks
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.features.products import Product, Run
from fopro_jax.features.sweep import Images, sweep
from fopro_jax.precision import products

Encode = Callable[[Variables, jax.Array], jax.Array]

# A CPU is fastest when a call's activations fit its cache; an accelerator wants far more.
_PIXELS_PER_CALL = {"cpu": 2 * 224**2, "gpu": 128 * 224**2, "tpu": 128 * 224**2}
_CODE = (*DECODING, "data/views.py", "data/augment.py", *ENCODING, "features/embedder.py")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Embedder:
    """Blocks 0 to `stop` - 1 of an encoder, on this host's devices.

    Attributes:
        fingerprint: Names the weights. With one, outputs are rounded to float16 and cached by
            file content; without, they stay float32 and are not kept.
    """

    encoder: Encoder
    variables: Variables
    stop: int
    image_size: int
    crop_fraction: float
    crops_wide: bool = True
    precision: str
    fingerprint: str | None

    @functools.cached_property
    def output(self) -> jax.ShapeDtypeStruct:
        """The shape and dtype for one view of one image."""
        shapes = shapes_of(self.encoder, self.image_size, self.stop)
        return jax.ShapeDtypeStruct(shapes.output, self._dtype)

    def embed(
        self, images: ImageSet, views: Sequence[str], description: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """[N, views, ...], mapped from a temporary file, and bool[N]: which were readable."""
        shape, dtype = (len(images), len(views), *self.output.shape), self.output.dtype
        readable = np.zeros(len(images), bool)
        if not len(images):
            return np.zeros(shape, dtype), readable
        with tempfile.TemporaryFile(dir=scratch_dir()) as file:
            for row, result in enumerate(embed_together([(self, views)], images, description)):
                readable[row] = isinstance(result, list)
                file.write(
                    result[0].data if isinstance(result, list) else np.zeros(shape[1:], dtype).data
                )
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape), readable

    def product(self, view: str) -> Product:
        """The output for one of `FIXED_VIEWS`, for `sweep` to make."""
        mark = b"" if self.crops_wide or view == "whole" else b" unless wide"
        make = FixedView(
            view, self.image_size, self.crop_fraction, self.encoder.resampling, self.crops_wide
        )
        return Product(make=make, recipe=self._recipe, key=view.encode() + mark, network=self)

    def outputs(self, values: Sequence[bytes]) -> np.ndarray:
        """[views, ...] from the products of one image."""
        shape = (-1,) if self._is_whole else self.output.shape
        return np.frombuffer(bytearray().join(values), self._dtype).reshape(len(values), *shape)

    @property
    def call_size(self) -> int:
        per_device = _PIXELS_PER_CALL[jax.default_backend()] // self.image_size**2
        return min(max(per_device, 1), 256) * jax.local_device_count()

    def runner(self, size: int) -> Run:
        """Pads the views to one shape, which the devices can share evenly."""
        compiled, padded = self._compiled, size + -size % jax.local_device_count()

        def run(inputs: np.ndarray) -> np.ndarray:
            views = inputs.reshape(-1, self.image_size, self.image_size, 3)
            if (count := len(views)) < padded:
                views = views[np.minimum(np.arange(padded), count - 1)]
            return np.asarray(compiled(views))[:count]

        return run

    @functools.cached_property
    def _is_whole(self) -> bool:
        return self.stop == self.encoder.num_blocks

    @property
    def _dtype(self) -> type:
        return np.float32 if self.fingerprint is None else np.float16

    @property
    def _recipe(self) -> str | None:
        settings = (self.fingerprint, self.stop, self.image_size, self.crop_fraction)
        return f"{settings} {self.encoder} {code_digest(*_CODE)}" if self.fingerprint else None

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray], jax.Array]:
        encode, whole = _on_local_devices(self._encode)
        return functools.partial(encode, jax.device_put(self._own_variables, whole))

    @property
    def _own_variables(self) -> Variables:
        return select_blocks(self.variables, 0, self.stop)

    @property
    def _encode(self) -> Encode:
        return _encoding(
            self.encoder, self.stop, self.precision, rounded=self.fingerprint is not None
        )


def embed_together(
    wanted: Sequence[tuple[Embedder, Sequence[str]]],
    images: Images,
    description: str,
    *,
    also: Sequence[Product] = (),
    keep: bool = True,
) -> Iterator[list[np.ndarray] | UnreadableImage]:
    """For each image in order, [views, ...] from each embedder, or why it cannot be read.

    One decode serves all of them. The other arguments are `sweep`'s.
    """
    every = [embedder.product(view) for embedder, views in wanted for view in views]
    with contextlib.closing(sweep(images, every, description, also=also, keep=keep)) as results:
        for result in results:
            if isinstance(result, UnreadableImage):
                yield result
            else:
                values = iter(result)
                yield [one.outputs(list(itertools.islice(values, len(v)))) for one, v in wanted]


# Both are cached, so that a run's embedder and its finished model's trace and compile only once.
@functools.cache
def _encoding(encoder: Encoder, stop: int, precision: str, rounded: bool) -> Encode:
    def encode(variables: Variables, images: jax.Array) -> jax.Array:
        with products(precision):
            outputs: Any = encoder.apply(variables, encoder.normalize(images), stop=stop)
        if not rounded:
            return outputs.astype(jnp.float32)
        largest = float(jnp.finfo(jnp.float16).max)
        return jnp.clip(outputs.astype(jnp.float32), -largest, largest).astype(jnp.float16)

    return encode


@functools.cache
def _on_local_devices(encode: Encode) -> tuple[Callable[..., jax.Array], NamedSharding]:
    """`encode` with its images split over this host's devices, and where its variables go."""
    mesh = Mesh(np.array(jax.local_devices()), ("images",))
    same, split = PartitionSpec(), PartitionSpec("images")
    sharded = jax.shard_map(
        encode, mesh=mesh, in_specs=(same, split), out_specs=split, check_vma=False
    )
    options = WIDE_VECTORS if jax.default_backend() == "cpu" else None
    return jax.jit(sharded, compiler_options=options), NamedSharding(mesh, same)
