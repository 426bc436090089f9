"""An encoder with its weights and its own preprocessing, run once over each of many images."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fopro_jax.cache import DECODING, code_digest
from fopro_jax.cpu import LITTLE_SCRATCH, WIDE_VECTORS, supported
from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.views import FixedView
from fopro_jax.encoders.base import Encoder, Variables, select_blocks
from fopro_jax.encoders.mixed_precision import mixed_precision, operand_dtype, with_rounded_kernels
from fopro_jax.encoders.registry import (
    create_encoder,
    encoder_spec,
    nearest_image_size,
    output_shape,
)
from fopro_jax.errors import explaining_memory
from fopro_jax.features.products import Product, Run
from fopro_jax.features.sweep import Images, sweep
from fopro_jax.precision import compute_dtype, products
from fopro_jax.vectors import fold_channels, unit_rows

MAX_WIDTH = 2048
# A CPU is fastest when a call's activations fit its cache; an accelerator wants far more.
_PIXELS_PER_CALL = {"cpu": 4 * 224**2, "gpu": 128 * 224**2, "tpu": 128 * 224**2}
_PIXEL_CODE = (*DECODING, "data/views.py", "data/resizing.py")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FrozenEncoder:
    """A model has one or more.

    Attributes:
        fingerprint: Names weights that have not trained here. Their outputs are rounded to
            float16, and cached by file content.
        crops_wide: Whether even a very wide or tall photo is cropped to its centre.
        views: The fixed views whose features are averaged for a photo.
        max_width: A head gets wider features folded to this many.
        stop: The first block that does not run, if any.
        is_quick: Whether it gives roughly the same features for less work, if it has a way.
    """

    name: str
    variables: Variables = dataclasses.field(repr=False)
    fingerprint: str | None = None
    image_size: int
    crop_fraction: float
    crops_wide: bool
    views: tuple[str, ...]
    precision: str
    max_width: int = MAX_WIDTH
    stop: int | None = None
    is_quick: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the output for one view of one image."""
        return output_shape(self.name, self.image_size, self.stop)

    @property
    def dtype(self) -> type:
        return np.float16 if self.fingerprint else np.float32

    @property
    def width(self) -> int:
        """Its share of the channels of `join_features`."""
        return min(self.shape[-1], self.max_width)

    def product(self, view: str) -> Product:
        """The output for one of `FIXED_VIEWS`, for `sweep` to make."""
        (module, size), version = self._network, encoder_spec(self.name).cache_version
        make = FixedView(view, size, self.crop_fraction, module.resampling, self.crops_wide)
        numbers = module.dtype.name
        if (operands := operand_dtype(self.precision)) is not None:
            numbers += f" of {operands}"
        settings = version, self.stop, self.is_quick, size, self.crop_fraction, numbers
        recipe = f"{self.name} {self.fingerprint} {settings} {code_digest(*_PIXEL_CODE)}"
        key = view.encode() + (b"" if self.crops_wide or view == "whole" else b" unless wide")
        return Product(make=make, recipe=self.fingerprint and recipe, key=key, network=self)

    def outputs(self, values: Sequence[bytes]) -> np.ndarray:
        """[views, ...] from the products of one image."""
        shape = (-1,) if self.stop is None else self.shape
        return np.frombuffer(bytearray().join(values), self.dtype).reshape(len(values), *shape)

    @property
    def call_size(self) -> int:
        per_device = _PIXELS_PER_CALL[jax.default_backend()] // self._network[1] ** 2
        return min(max(per_device, 1), 256) * jax.local_device_count()

    def runner(self, size: int) -> Run:
        """Pads the views to one shape, which the devices can share evenly."""
        compiled, side = self._compiled, self._network[1]
        padded = size + -size % jax.local_device_count()

        @explaining_memory(
            "Close other programs that use the device, or set JAX_PLATFORMS=cpu to do without it."
        )
        def run(inputs: np.ndarray) -> np.ndarray:
            views = inputs.reshape(-1, side, side, 3)
            if (count := len(views)) < padded:
                views = views[np.minimum(np.arange(padded), count - 1)]
            return np.asarray(compiled(views))[:count]

        return run

    @functools.cached_property
    def _network(self) -> tuple[Encoder, int]:
        """The module that runs, and the side of its images."""
        module = create_encoder(self.name, dtype=compute_dtype(self.precision))
        return module.quick(self.image_size) if self.is_quick else (module, self.image_size)

    @functools.cached_property
    def _compiled(self) -> Callable[[np.ndarray], jax.Array]:
        module = self._network[0]
        stop = module.num_blocks if self.stop is None else self.stop
        encode, whole = _compile(module, stop, self.precision, self.dtype)
        variables = with_rounded_kernels(select_blocks(self.variables, 0, stop), self.precision)
        return functools.partial(encode, jax.device_put(variables, whole))


def encode_views(
    encoders: Sequence[FrozenEncoder],
    images: Images,
    description: str,
    *,
    also: Sequence[Product] = (),
    keep: bool = True,
) -> Iterator[list[np.ndarray] | UnreadableImage]:
    """For each image in order, [views, ...] from each encoder, or why it cannot be read.

    One decode serves all of them. The other arguments are `sweep`'s.
    """
    every = [encoder.product(view) for encoder in encoders for view in encoder.views]
    with contextlib.closing(sweep(images, every, description, also=also, keep=keep)) as results:
        for result in results:
            if isinstance(result, UnreadableImage):
                yield result
            else:
                values = iter(result)
                yield [x.outputs(list(itertools.islice(values, len(x.views)))) for x in encoders]


def encode_photos(
    encoders: Sequence[FrozenEncoder], images: Images, description: str, **options: Any
) -> Iterator[list[np.ndarray] | UnreadableImage]:
    """As `encode_views`, but each encoder gives float32[D]: the mean over its views."""
    for result in encode_views(encoders, images, description, **options):
        yield [x.mean(0, dtype=np.float32) for x in result] if isinstance(result, list) else result


def join_features(encoders: Sequence[FrozenEncoder], parts: Sequence[Any]) -> Any:
    """Each encoder's features [B, D_k] at unit length, side by side. In NumPy or JAX."""
    pairs = zip(encoders, parts, strict=True)
    folded = [unit_rows(fold_channels(part, encoder.max_width)) for encoder, part in pairs]
    return parts[0].__array_namespace__().hstack(folded)


def feature_width(name: str, image_size: int) -> int:
    """The `width` that this encoder will have, without loading it."""
    return min(output_shape(name, nearest_image_size(name, image_size))[-1], MAX_WIDTH)


@functools.cache  # So that a run's encoder and its finished model's compile only once.
def _compile(
    module: Encoder, stop: int, precision: str, dtype: type
) -> tuple[Callable[..., jax.Array], NamedSharding]:
    """(variables, images) -> outputs on this host's devices, and where the variables go."""
    on_cpu, largest = jax.default_backend() == "cpu", float(jnp.finfo(dtype).max)

    def encode(variables: Variables, images: jax.Array) -> jax.Array:
        with products(precision), mixed_precision(precision):
            outputs: Any = module.apply(variables, module.normalize(images), stop=stop)
        return jnp.clip(outputs.astype(jnp.float32), -largest, largest).astype(dtype)

    mesh = Mesh(np.array(jax.local_devices()), ("images",))
    same, split = PartitionSpec(), PartitionSpec("images")
    sharded = jax.shard_map(
        encode, mesh=mesh, in_specs=(same, split), out_specs=split, check_vma=False
    )
    options = supported(WIDE_VECTORS | LITTLE_SCRATCH) if on_cpu else None
    return jax.jit(sharded, compiler_options=options), NamedSharding(mesh, same)
