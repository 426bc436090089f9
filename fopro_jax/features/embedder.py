"""Runs an encoder's frozen blocks over fixed views of many images, once for each image."""

import contextlib
import dataclasses
import functools
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

from fopro_jax.cache import scratch_dir
from fopro_jax.cpu import WIDE_VECTORS, usable_cores
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.views import fixed_decode_side, fixed_view
from fopro_jax.encoders.base import Encoder, Variables, select_blocks
from fopro_jax.features.batching import Item, fill_gaps
from fopro_jax.features.cache import FeatureCache
from fopro_jax.precision import products
from fopro_jax.progress import progress_bar

# Gives image i as a file's bytes or as upright RGB. Thread-safe; may raise UnreadableImage.
Reader = Callable[[int], bytes | Image.Image]
Encode = Callable[[Variables, jax.Array], jax.Array]

# A CPU is fastest when a call's activations fit its cache; an accelerator wants far more.
_PIXELS_PER_CALL = {"cpu": 2 * 224**2, "gpu": 128 * 224**2, "tpu": 128 * 224**2}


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
        image = jax.ShapeDtypeStruct((1, self.image_size, self.image_size, 3), jnp.uint8)
        batch = jax.eval_shape(self._encode, self._own_variables, image)
        return jax.ShapeDtypeStruct(batch.shape[1:], batch.dtype)

    def embed(
        self, images: ImageSet, views: Sequence[str], description: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """[N, views, ...], mapped from a temporary file, and bool[N]: which were readable."""
        shape, dtype = (len(images), len(views), *self.output.shape), self.output.dtype
        readable = np.zeros(len(images), bool)
        if not len(images):
            return np.zeros(shape, dtype), readable
        with tempfile.TemporaryFile(dir=scratch_dir()) as file:
            for row, result in enumerate(self.stream(images.read, len(images), views, description)):
                readable[row] = isinstance(result, np.ndarray)
                file.write(
                    result.data
                    if isinstance(result, np.ndarray)
                    else np.zeros(shape[1:], dtype).data
                )
            file.flush()
            return np.memmap(file, dtype, "r", shape=shape), readable

    def stream(
        self, read: Reader, count: int, views: Sequence[str], description: str, keep: bool = True
    ) -> Iterator[np.ndarray | UnreadableImage]:
        """For each image in order, [views, ...] or why it cannot be read. `keep` caches them."""
        recipe = (self.fingerprint, self.stop, self.image_size, self.crop_fraction)
        dtype_name = jnp.dtype(self.encoder.dtype).name
        cache = FeatureCache(f"{recipe} {dtype_name}", writes=keep) if self.fingerprint else None
        threads = usable_cores(16)
        items = (
            grain.MapDataset.range(count)
            .map(lambda index: self._load(read, index, views, cache))
            .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=2 * self._call_size))
        )
        size = min(self._call_size, max(count, 1) * len(views))
        # Calls side by side fill a CPU's cores better than one call spread over them does. On an
        # accelerator, the second call's transfers overlap the first one's work.
        calls = usable_cores(16) if jax.default_backend() == "cpu" else 2
        encode = functools.partial(_call, self._compiled, size)
        put = cache.put if cache else lambda key, value: None
        with contextlib.ExitStack() as stack:
            if cache:
                stack.callback(cache.close)
            bar = stack.enter_context(progress_bar(description, count, "image"))
            loaded = stack.enter_context(contextlib.closing(iter(items)))
            for item in fill_gaps(loaded, encode, put, size=size, threads=calls):
                bar.update()
                yield item.problem or np.stack(item.outputs)

    def _load(
        self, read: Reader, index: int, views: Sequence[str], cache: FeatureCache | None
    ) -> Item:
        item = Item([None] * len(views), {})
        try:
            source = read(index)
            if cache and isinstance(source, bytes):
                digest = hashlib.sha256(source).digest()
                mark = b"" if self.crops_wide else b" unless wide"
                item.keys = [digest + view.encode() + mark * (view != "whole") for view in views]
                for place, value in enumerate(map(cache.get, item.keys)):
                    if value is not None:
                        item.outputs[place] = np.frombuffer(value, np.float16).reshape(
                            self.output.shape
                        )
            if item.is_done():
                return item
            if isinstance(source, bytes):
                side = fixed_decode_side(self.image_size, self.crop_fraction)
                source = decode_image(source, side)
        except UnreadableImage as problem:
            return Item([], {}, problem=problem)
        for place, view in enumerate(views):
            if item.outputs[place] is None:
                item.pixels[place] = fixed_view(
                    source,
                    view,
                    self.image_size,
                    self.crop_fraction,
                    self.encoder.resampling,
                    self.crops_wide,
                )
        return item

    @property
    def _call_size(self) -> int:
        per_device = _PIXELS_PER_CALL[jax.default_backend()] // self.image_size**2
        return min(max(per_device, 1), 256) * jax.local_device_count()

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


def _call(
    compiled: Callable[[np.ndarray], jax.Array], size: int, views: list[np.ndarray]
) -> np.ndarray:
    """Pads the views to one shape, which the devices can share evenly."""
    devices = jax.local_device_count()
    padding = [views[0]] * (-(-size // devices) * devices - len(views))
    return np.asarray(compiled(np.stack(views + padding)))[: len(views)]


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
