"""Arrays that are computed from other arrays, kept between runs."""

import hashlib
import io
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from fopro_jax.formats.value_cache import remember


def remember_arrays(
    recipe: str, inputs: Iterable[npt.ArrayLike], compute: Callable[[], Sequence[np.ndarray]]
) -> Sequence[np.ndarray]:
    """What `compute` gives, which must depend on `recipe` and `inputs` alone.

    Each result is a cache of its own. They are large, and so go one by one when room is short.
    """
    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, inputs):
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)

    def archived() -> bytes:
        stream = io.BytesIO()
        np.savez(stream, *compute())
        return stream.getvalue()

    stored = remember(f"{recipe} {digest.hexdigest()}", b"arrays", archived)
    with np.load(io.BytesIO(stored)) as archive:
        return list(archive.values())
