"""Which augmentations leave the classes' meaning alone, by what they do to a sample's features.

Shapes: N images, C classes, D channels. A `move` is an image's change in features under an op.
"""

import numpy as np

from fopro_jax.vectors import unit_rows


def safe_ops(
    ops: tuple[str, ...], views: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int
) -> dict[str, bool]:
    """`views` [N, 1 + ops, D] are of each image as it is, and then under each op."""
    members = (labels == np.arange(classes)[:, None]) * weights.astype(np.float32)
    members = members[members.any(axis=1)]
    members /= members.sum(axis=1, keepdims=True)
    plain, *changed = np.einsum("cn,nvd->vcd", members, views, optimize=True)
    moves = (means - plain for means in changed)
    return {op: not explains_a_difference(x, plain) for op, x in zip(ops, moves, strict=True)}


def explains_a_difference(moves: np.ndarray, means: np.ndarray) -> bool:
    """Whether a class's mean move has most of the variance of its gap to another. Both [C, D]."""
    along, squares = unit_rows(moves) @ means.T, np.sum(means**2, axis=1)
    gaps = squares + squares[:, None] - 2 * means @ means.T
    return bool(np.any((along - np.diag(along)[:, None]) ** 2 > gaps / 2 + 1e-6))
