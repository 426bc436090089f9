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
        self._vectors: np.ndarray | None = None
        self._rows: Features = Selection(web.features, self.asked)
        if len(web) <= _OTHERS:  # The cosines do not change as the classes do, so few are kept.
            vectors = web.features[:][:, -web.widths[-1] :].astype(np.float32)
            self._rows = np.zeros((len(web), self._size), np.float32)
            self._rows[:, : len(others)] = (vectors @ vectors.T).take(others, axis=1)
        else:
            self._vectors = padded(read(web.features, others)[:, -web.widths[-1] :], self._size)

    def nearness(self, shown: np.ndarray, is_junk: np.ndarray) -> np.ndarray:
        """[A]: the mean cosine with the nearest files of other classes. int[N], bool[N]."""
        classes, is_kin = shown[self._others], ~is_junk[self._others]
        count = np.clip(is_kin.sum() - np.bincount(classes[is_kin], minlength=1).max(), 1, _NEAREST)
        others = self._vectors, padded(classes, self._size), padded(is_kin, self._size)
        return on_device(_nearest, others, self._rows, shown[self.asked])[:, :count].mean(axis=1)


@kernel
def _nearest(others: Any, chunk: jax.Array, shown: jax.Array) -> jax.Array:
    vectors, classes, is_kin = others
    cosines = chunk
    if vectors is not None:
        cosines = chunk[:, -vectors.shape[1] :].astype(jnp.float32) @ vectors.T
    return jax.lax.top_k(jnp.where(is_kin & (shown[:, None] != classes), cosines, -1), _NEAREST)[0]
