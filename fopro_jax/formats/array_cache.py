"""Arrays that are computed from other arrays, kept between runs."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import numpy.typing as npt

from fopro_jax.formats.value_cache import ValueCache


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
    with contextlib.closing(ValueCache(f"{recipe} {digest.hexdigest()}")) as cache:
        if stored := cache.get(b"arrays"):
            with np.load(io.BytesIO(stored)) as archive:
                return list(archive.values())
        arrays, stream = compute(), io.BytesIO()
        np.savez(stream, *arrays)
        cache.put(b"arrays", stream.getvalue())
        return arrays
