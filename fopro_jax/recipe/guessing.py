"""Guesses the first encoder's features y from the second's x, by ridge regression.

Shapes: N web files, M examples, B rows, P channels of y and Q of x.
"""

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.recipe.by_class import ranks_in_class
from fopro_jax.recipe.streaming import HOST_ROWS, Features, kernel, on_device, read, slices
from fopro_jax.recipe.whitening import whitening_matrix
from fopro_jax.vectors import unit

_RIDGE = 0.3  # In squared lengths of one example.
_EXAMPLES_OF_A_FOLDER, _EXAMPLES_IN_ALL = 80, 800
_LEAST_SHARE = 0.5  # Of files that are no examples. With fewer, under a fifth of the time is saved.


def guessing_pays(labels: np.ndarray) -> bool:
    """For web files with these labels."""
    others = np.maximum(np.bincount(labels) - _quota(labels), 0)
    return bool(others.sum() > _LEAST_SHARE * len(labels))


def choose_examples(hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """bool[N]: of each folder, the pictures whose contents have the lowest hashes.

    It is a random draw that no file name sways. New files never bring an old one into it.
    """
    pictures = np.unique(hashes, return_inverse=True)[1]
    pairs, places = np.unique(labels.astype(np.int64) * len(labels) + pictures, return_inverse=True)
    return (ranks_in_class(pairs, pairs // max(len(labels), 1)) < _quota(labels))[places]


def _quota(labels: np.ndarray) -> int:
    return max(_EXAMPLES_OF_A_FOLDER, _EXAMPLES_IN_ALL // max(len(np.unique(labels)), 1))


def fit_slopes(examples: np.ndarray, width: int) -> np.ndarray:
    """W [Q, P] = (X^T X + ridge I)^-1 X^T Y, for centred examples [Y X], float32[M, P + Q]."""
    targets, inputs = np.split(examples - examples.mean(axis=0), [width], axis=1)
    gram = inputs.T @ inputs
    root = whitening_matrix(gram, _RIDGE * float(np.trace(gram)) / len(inputs))
    return root @ (root.T @ (inputs.T @ targets))


def completed(features: np.ndarray, origins: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """[y x] with y = unit(y0 + (x - x0) W), for each row's origin [y0 x0]. All are [B, P + Q]."""
    return on_device(_complete, slopes, features, origins)


@kernel
def _complete(slopes: jax.Array, chunk: jax.Array, origins: jax.Array) -> jax.Array:
    width, origins = slopes.shape[1], origins.astype(jnp.float32)
    guesses = unit(origins[:, :width] + (chunk - origins)[:, width:] @ slopes)
    return chunk.at[:, :width].set(guesses.astype(chunk.dtype))


def nearest_in_folder(
    features: Features, labels: np.ndarray, rows: np.ndarray, examples: np.ndarray, width: int
) -> np.ndarray:
    """For each of the rows, the one of its folder's `examples` that is most like it by x, or -1."""
    nearest, order = np.full(len(rows), -1), np.argsort(labels[rows], kind="stable")
    folders, starts = np.unique(labels[rows[order]], return_index=True)
    for label, own in zip(folders, np.split(order, starts)[1:], strict=True):
        if len(candidates := examples[labels[examples] == label]):
            known = read(features, candidates)[:, width:]
            for part in slices(len(own), HOST_ROWS):
                cosines = read(features, rows[own[part]])[:, width:] @ known.T
                nearest[own[part]] = candidates[cosines.argmax(axis=1)]
    return nearest
