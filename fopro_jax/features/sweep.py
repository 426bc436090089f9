"""One pass over many images, which makes whatever the caches lack from one decode of each."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import compress
from pathlib import Path
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from fopro_jax.cpu import usable_cores
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, to_rgb
from fopro_jax.data.parallel import PIECE, load_in_order, workers_for
from fopro_jax.data.picture import Picture
from fopro_jax.data.stores import Files, read_file
from fopro_jax.features.contents import digests
from fopro_jax.features.products import Made, Open, Product, Run, make_products
from fopro_jax.formats.value_cache import ValueCache
from fopro_jax.progress import progress_bar

# A set; or a list of files, their bytes, PIL images and arrays.
Images = ImageSet | Sequence[Any]
Values = list[bytes] | UnreadableImage  # Of one image, by product. b"" is one that is not there.

_BLOCK = 64  # The images that are looked up at a time.
_PROBES = 32


def sweep(
    images: Images,
    products: Sequence[Product],
    description: str,
    *,
    also: Sequence[Product] = (),
    keep: bool = True,
) -> Generator[Values, None, None]:
    """For each image in order, its products or why it cannot be read.

    Args:
        description: Of the progress bar, which counts only the images that need work.
        also: Products that a later pass will want. They are only cached.
        keep: Whether what is made is cached.
    """
    every = [*products, *also]
    with contextlib.ExitStack() as stack:
        caches = {
            recipe: stack.enter_context(contextlib.closing(ValueCache(recipe, writes=keep)))
            for recipe in {product.recipe for product in every}
            if recipe
        }
        job = _Sweep(_as_set(images), every, caches)
        lacks = job.lacking()
        has_work = lacks.max(axis=1)
        fresh = job.make(np.flatnonzero(has_work), lacks[has_work], description)
        stack.callback(fresh.close)
        for start in range(0, len(images), _BLOCK):
            rows = range(start, min(start + _BLOCK, len(images)))
            block = [next(fresh) if has_work[row] else [b""] * len(every) for row in rows]
            yield from job.completed(rows, block, len(products))


def derive(images: ImageSet, product: Product, description: str) -> Iterator[bytes]:
    """For each image in order, one product, or b"" if the image cannot be read."""
    for values in sweep(images, [product], description):
        yield b"" if isinstance(values, UnreadableImage) else values[0]


@dataclasses.dataclass(frozen=True)
class _Sweep:
    images: Images
    products: Sequence[Product]
    caches: dict[str, ValueCache]

    def lacking(self) -> np.ndarray:
        """bool[images, products]: what no cache holds.

        To know takes a read of every file. So if a sample is all new, the rest is taken to be.
        """
        images, count = self.images, len(self.images)
        everything = np.ones((count, len(self.products)), bool)
        if not (isinstance(images, ImageSet) and self.caches):
            return everything
        if count > _PROBES and any(path not in images.digests for path in images.paths):
            sample = np.linspace(0, count - 1, _PROBES, dtype=int).tolist()
            if not self._held(digests(images, sample)).any():
                return everything
        return ~self._held(digests(images, range(count)))

    def make(
        self, rows: np.ndarray, wanted: np.ndarray, description: str
    ) -> Generator[Values, None, None]:
        """Makes and caches the `wanted` products, bool[rows, products], of these rows."""
        images, products, size = self.images, self.products, self._call_size
        piece, on_cpu = min(size, PIECE), jax.default_backend() == "cpu"
        networks, counts = [one.network for one in products], wanted.sum(axis=0)
        lines = np.column_stack([rows, wanted]).astype(np.int32)
        # On a CPU a network keeps every core busy, and needs few images for it.
        workers = 0
        if isinstance(images, ImageSet):
            is_busy = on_cpu and any(compress(networks, counts))
            workers = workers_for(0 if is_busy else counts @ [x.python_seconds for x in products])
            images = images.for_workers() if workers else images
        load = functools.partial(make_products, _opener(images), [one.make for one in products])
        # Calls side by side fill a CPU's cores better than one call spread over them does. On an
        # accelerator, the second call's transfers overlap the first one's work.
        calls = usable_cores(16) if on_cpu else 2
        with contextlib.ExitStack() as stack:
            if len(rows) > PIECE:  # Our threads fill the cores, where BLAS's would only spin.
                stack.enter_context(threadpool_limits(1, "blas"))
            pool = ThreadPoolExecutor(calls)
            stack.callback(pool.shutdown, cancel_futures=True)

            def start(pieces: list[Made]) -> tuple[list[Any], list[Future[list[bytes]]]]:
                columns = []
                for place, network in enumerate(networks):
                    has_input = any(len(made.joined[place]) for made in pieces)
                    run = network.runner(size) if network and has_input else None
                    columns.append(pool.submit(_finish, run, place, pieces))
                return [outcome for made in pieces for outcome in made.outcomes], columns

            rounds = load_in_order(
                load, lines, start, piece=piece, group=size // piece, ahead=calls, workers=workers
            )
            stack.callback(rounds.close)
            bar, turn = stack.enter_context(progress_bar(description, len(rows), "image")), 0
            for outcomes, columns in rounds:
                table = list(zip(*(column.result() for column in columns), strict=True))
                bar.update(len(outcomes))
                for outcome, values in zip(outcomes, table, strict=True):
                    yield self._kept(rows[turn], outcome, list(values))
                    turn += 1

    def completed(self, rows: range, block: list[Values], count: int) -> Iterator[Values]:
        """The first `count` products of these rows, with the gaps in `block` filled."""
        images = self.images
        for place, product in enumerate(self.products[:count]):
            if isinstance(images, ImageSet) and product.recipe:
                gaps = [
                    (values, images.digests[images.paths[row]] + product.key)
                    for row, values in zip(rows, block, strict=True)
                    if isinstance(values, list) and not values[place]
                ]
                found = self.caches[product.recipe].get_many([key for _, key in gaps])
                for (gapped, _), value in zip(gaps, found, strict=True):
                    gapped[place] = value or b""
        for row, values in zip(rows, block, strict=True):
            # A cached value may be damaged or trimmed away, or its file may have changed since.
            if isinstance(values, list) and not all(values[:count]):
                wanted = np.arange(len(self.products))[None] < count
                (values,) = self.make(np.array([row]), wanted, "")
            yield values[:count] if isinstance(values, list) else values

    @property
    def _call_size(self) -> int:
        """Whole pieces. Each size is a program to compile, so few images get a power of two."""
        sizes = [one.network.call_size for one in self.products if one.network] or [PIECE]
        size = min(*sizes, 1 << (len(self.images) - 1).bit_length())
        return size - size % min(size, PIECE)

    def _held(self, digests: list[bytes]) -> np.ndarray:
        held = np.zeros((len(digests), len(self.products)), bool)
        for place, product in enumerate(self.products):
            if product.recipe:
                keys = (digest + product.key for digest in digests)
                held[:, place] = self.caches[product.recipe].holds(keys)
        return held

    def _kept(self, row: int, outcome: bytes | UnreadableImage, values: list[bytes]) -> Values:
        if isinstance(outcome, UnreadableImage):
            return outcome
        if isinstance(self.images, ImageSet):
            self.images.digests[self.images.paths[row]] = outcome
        for product, value in zip(self.products, values, strict=True):
            if outcome and value and product.recipe:
                self.caches[product.recipe].put(outcome + product.key, value)
        return values


def _finish(run: Run | None, place: int, pieces: list[Made]) -> list[bytes]:
    """One product of each image in these pieces, and b"" where none was made."""
    joined = np.concatenate([np.asarray(made.joined[place]) for made in pieces])
    lengths = np.concatenate([made.lengths[:, place] for made in pieces])
    if run:
        outputs = iter(run(joined))
        return [next(outputs).tobytes() if length else b"" for length in lengths.tolist()]
    return [part.tobytes() for part in np.split(joined, np.cumsum(lengths)[:-1])]


def _as_set(images: Images) -> Images:
    """Files become a set, which can be looked up in the caches and sent to workers."""
    if isinstance(images, ImageSet) or not all(isinstance(one, Path) for one in images):
        return images
    paths, labels = list(map(str, images)), np.zeros(len(images), np.int32)
    return ImageSet(paths=paths, labels=labels, class_names=("",), origin="", store=Files(Path()))


def _opener(images: Images) -> Open:
    if isinstance(images, ImageSet):
        return images.picture

    def open_row(row: int) -> Picture:
        one = images[row]
        one = read_file(one) if isinstance(one, Path) else one
        return Picture(one if isinstance(one, bytes) else to_rgb(one))

    return open_row
