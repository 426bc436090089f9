"""What is made from an image, and the host's part in making it. Workers run this without JAX."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.data.parallel import VIEW_SECONDS
from fopro_jax.data.picture import Picture

Make = Callable[[Picture], bytes]
Run = Callable[[np.ndarray], np.ndarray]  # The joined bytes of some images -> a row for each.
Open = Callable[[int], Picture]  # By row. Thread-safe; may raise UnreadableImage.


class Network(Protocol):
    @property
    def call_size(self) -> int:
        """How many images it should get at a time."""

    def runner(self, size: int) -> Run:
        """For up to `size` images at a time. Threads may share it. The first one may be slow."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Product:
    """Something of each image, as bytes: a thumbnail, a sketch, or one view's features.

    Attributes:
        make: Gives it, or the input of `network` if there is one. Picklable.
        recipe: Names its cache. Without one it is not kept.
        key: Tells it from the other products in that cache.
        python_seconds: About how long `make` keeps other threads from running.
    """

    make: Make
    recipe: str | None
    key: bytes = b""
    network: Network | None = None
    python_seconds: float = VIEW_SECONDS


class Made(NamedTuple):
    """Of a few images. Arrays pass between processes in shared memory, so each product is one.

    Attributes:
        outcomes: Each image's digest, or why it cannot be read.
        joined: For each product, the bytes that were made, image after image.
        lengths: [images, products], 0 where nothing was made.
    """

    outcomes: list[bytes | UnreadableImage]
    joined: list[np.ndarray]
    lengths: np.ndarray


def make_products(open_row: Open, makes: Sequence[Make], job: np.ndarray) -> Made:
    """`job` has a line for each image: its row, and then whether each product is wanted."""
    outcomes: list[bytes | UnreadableImage] = []
    made = []
    for row, *wanted in job.tolist():
        try:
            picture = open_row(row)
            values = [make(picture) if on else b"" for make, on in zip(makes, wanted, strict=True)]
            outcomes.append(picture.digest())
        except UnreadableImage as problem:
            values = [b""] * len(makes)
            outcomes.append(UnreadableImage(str(problem)))  # A traceback would hold the file.
        made.append(values)
    joined = [np.frombuffer(b"".join(column), np.uint8) for column in zip(*made, strict=True)]
    return Made(outcomes, joined, np.array([list(map(len, values)) for values in made]))
