"""The classifier of a trained or imported network. It runs in NumPy and under `jit`."""

from typing import Any, NamedTuple

import numpy as np

from fopro_jax.model.atlas import SHARPNESS, Atlas, compress, extend_logits, strangeness
from fopro_jax.vectors import unit_rows


class LinearHead(NamedTuple):
    """A `readout` with a `kernel`, and perhaps a `bias` and a `whitening`.

    The `atlas` knows the added classes and the unknown photos. A model that came without images
    has none.
    """

    readout: dict[str, Any]
    atlas: Atlas | None = None

    @property
    def knows_unknown(self) -> bool:
        return self.atlas is not None and bool(np.isfinite(self.atlas.thresholds).any())

    def answer(self, features: Any, is_kept: np.ndarray) -> tuple[Any, Any]:
        """Logits [B, C], and [B]: positive for a photo of no class that is kept."""
        points = features
        if whitening := self.readout.get("whitening"):
            points = unit_rows((unit_rows(features) - whitening["mean"]) @ whitening["matrix"])
        logits = points @ self.readout["kernel"] + self.readout.get("bias", 0.0)
        if self.atlas is None:
            return logits, logits[:, 0] - np.inf
        compressed = compress(features)
        kept = self.atlas._replace(thresholds=np.where(is_kept, self.atlas.thresholds, np.inf))
        return extend_logits(self.atlas, compressed, logits), SHARPNESS * strangeness(
            kept, compressed
        )
