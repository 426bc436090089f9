"""Runs encoders' frozen blocks over fixed views of many images, once for each image."""

import contextlib
import dataclasses
import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fopro_jax.cache import DECODING, ENCODING, code_digest, scratch_dir
from fopro_jax.cpu import LITTLE_SCRATCH, WIDE_VECTORS, supported
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.views import FixedView
from fopro_jax.encoders.base import Encoder, Variables, select_blocks
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.features.products import Product, Run
from fopro_jax.features.sweep import Images, sweep
from fopro_jax.features.weights import Weights
from fopro_jax.precision import products

Encode = Callable[[Variables, jax.Array], jax.Array]

# A CPU is fastest when a call's activations fit its cache; an accelerator wants far more.
_PIXELS_PER_CALL = {"cpu": 4 * 224**2, "gpu": 128 * 224**2, "tpu": 128 * 224**2}
_VIEWING = ("data/views.py", "data/resizing.py", "data/augment.py")
_CODE = (*DECODING, *_VIEWING, *ENCODING, "features/embedder.py")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Embedder:
    """Blocks 0 to `stop` - 1 of an encoder, on this host's devices.

    If the weights have a fingerprint, outputs are rounded to float16 and cached by file content.
    Otherwise they stay float32 and are not kept.
    """

    encoder: Encoder
    weights: Weights
    stop: int
    image_size: int
    crop_fraction: float
    crops_wide: bool = True
    fast_resize: bool = True
    precision: str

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
        mark += b"" if self.fast_resize else b" by Pillow"
        shape = self.image_size, self.crop_fraction
        make = FixedView(view, *shape, self.encoder.resampling, self.crops_wide, self.fast_resize)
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
        return np.float32 if self.weights.fingerprint is None else np.float16

    @property
    def _recipe(self) -> str | None:
        fingerprint = self.weights.fingerprint
        settings = (fingerprint, self.stop, self.image_size, self.crop_fraction)
        return f"{settings} {self.encoder} {code_digest(*_CODE)}" if fingerprint else None

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray], jax.Array]:
        is_rounded = self.weights.fingerprint is not None
        encode, whole = _on_local_devices(
            _encoding(self.encoder, self.stop, self.precision, is_rounded)
        )
        variables = select_blocks(self.weights.variables, 0, self.stop)
        return functools.partial(encode, jax.device_put(variables, whole))


Wanted = Sequence[tuple[Embedder, Sequence[str]]]  # Each with its views.


def embed_together(
    wanted: Wanted,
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
    wide = min(encoder.wide_blocks, stop) if jax.default_backend() == "cpu" else 0

    def encode(variables: Variables, images: jax.Array) -> jax.Array:
        def begin(some: jax.Array) -> Any:
            return encoder.apply(variables, encoder.normalize(some), stop=wide)

        with products(precision):
            begun = _in_quarters(begin, images) if wide else begin(images)
            outputs: Any = encoder.apply(variables, begun, start=wide, stop=stop)
        if not rounded:
            return outputs.astype(jnp.float32)
        largest = float(jnp.finfo(jnp.float16).max)
        return jnp.clip(outputs.astype(jnp.float32), -largest, largest).astype(jnp.float16)

    return encode


def _in_quarters(function: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
    parts = images.reshape(math.gcd(len(images), 4), -1, *images.shape[1:])
    return jax.lax.collapse(jax.lax.map(function, parts), 0, 2)


@functools.cache
def _on_local_devices(encode: Encode) -> tuple[Callable[..., jax.Array], NamedSharding]:
    """`encode` with its images split over this host's devices, and where its variables go."""
    mesh = Mesh(np.array(jax.local_devices()), ("images",))
    same, split = PartitionSpec(), PartitionSpec("images")
    sharded = jax.shard_map(
        encode, mesh=mesh, in_specs=(same, split), out_specs=split, check_vma=False
    )
    options = supported(WIDE_VECTORS | LITTLE_SCRATCH) if jax.default_backend() == "cpu" else None
    return jax.jit(sharded, compiler_options=options), NamedSharding(mesh, same)
