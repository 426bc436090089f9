"""How like the files of other classes a file is. Shapes: A files that are asked, K others.

The last encoder alone has a say. One that reads names sees a rodent and a computer mouse as akin.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.recipe.rows import Rows
from fopro_jax.recipe.streaming import Features, Selection, kernel, on_device, padded, read, sample

_NEAREST, _OTHERS = 20, 4096
# Kinship is smoothed over a whole look, so beyond this many files only a share is asked.
_ALL_ASKED, _ASKED_SHARE = 16_384, 1 / 16


class Kin:
    """A fixed sample of the web files that count, and the rows that are `asked` about it."""

    def __init__(self, web: Rows) -> None:
        self.asked = sample(np.arange(len(web)), max(_ALL_ASKED, int(_ASKED_SHARE * len(web))))
        self._others = others = sample(np.flatnonzero(web.counts), _OTHERS)
        self._size = max(len(others) + -len(others) % 64, 64)
        self._vectors = padded(read(web.features, others)[:, -web.widths[-1] :], self._size)
        self._rows: Features = Selection(web.features, self.asked)
        # The cosines do not change as the classes do, so they are kept where they are few.
        self._is_kept = len(self.asked) <= _OTHERS
        if self._is_kept:
            self._rows = on_device(_cosines, self._vectors, self._rows)

    def nearness(self, shown: np.ndarray, is_junk: np.ndarray) -> np.ndarray:
        """[A]: the mean cosine with the nearest files of other classes. int[N], bool[N]."""
        classes, is_kin = shown[self._others], ~is_junk[self._others]
        count = np.clip(is_kin.sum() - np.bincount(classes[is_kin], minlength=1).max(), 1, _NEAREST)
        vectors = None if self._is_kept else self._vectors
        others = vectors, padded(classes, self._size), padded(is_kin, self._size)
        return on_device(_nearest, others, self._rows, shown[self.asked])[:, :count].mean(axis=1)


def _products(vectors: jax.Array, chunk: jax.Array) -> jax.Array:
    return chunk[:, -vectors.shape[1] :].astype(jnp.float32) @ vectors.T


_cosines = kernel(_products)


@kernel
def _nearest(others: Any, chunk: jax.Array, shown: jax.Array) -> jax.Array:
    vectors, classes, is_kin = others
    cosines = chunk if vectors is None else _products(vectors, chunk)
    return jax.lax.top_k(jnp.where(is_kin & (shown[:, None] != classes), cosines, -1), _NEAREST)[0]
