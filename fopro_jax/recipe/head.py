"""The classifier of every model: a few affine functions of the features.

Every number that decides an answer is a field, so a stored head gives the same answers whatever
becomes of the code that fitted it. It runs in NumPy and under `jit`.
Shapes: B queries, C classes, D features.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri


class Affine(NamedTuple):
    kernel: np.ndarray  # [D, outputs]
    bias: np.ndarray  # [outputs]

    def __call__(self, features: Any) -> Any:
        return features @ self.kernel + self.bias


class Head(NamedTuple):
    logits: Affine  # [B, C]
    familiarity: Affine  # [B, C], in deviations from that of a known photo of each class.
    strictness: np.ndarray  # [], the share of known photos that may be called unknown.
    junk: Affine  # [B, C], positive for a photo like the files that the run dropped.
    blanks: np.ndarray  # [D, any]: a photo is unknown if it is nearer to one of these
    centroids: np.ndarray  # [D, any]: than to all of those.

    def answer(self, features: Any, is_kept: np.ndarray | np.bool = np.True_) -> tuple[Any, Any]:
        """Logits [B, C], and [B]: positive for a photo of no class that `is_kept` (bool[C])."""
        xp, logits = features.__array_namespace__(), self.logits(features)
        kept = logits if is_kept.all() else xp.where(is_kept, logits, -np.inf)
        shortfalls = np.float32(ndtri(self.strictness)) - self.familiarity(features)
        is_best = kept >= kept.max(axis=1, keepdims=True)
        shortfalls = xp.maximum(shortfalls, self.junk(features))
        strangeness = xp.where(is_best, shortfalls, -np.inf).max(axis=1)
        if self.blanks.size and self.centroids.size:
            blank, known = ((features @ x).max(axis=1) for x in (self.blanks, self.centroids))
            strangeness = xp.maximum(strangeness, blank - known)
        return logits, strangeness
