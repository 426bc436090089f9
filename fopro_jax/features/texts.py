"""Class names and other phrases as vectors among an image encoder's features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fopro_jax.encoders.names import readable, text_vectors
from fopro_jax.encoders.registry import encoder_spec
from fopro_jax.encoders.weights import find_file, read_state_dict
from fopro_jax.vectors import unit_rows

# The wording alone moves a name's accuracy by several points, and a mean evens that out.
_WORDINGS = ("{}", "a photo of a {}.", "this is a photo of {}.")


class TextEncoder(NamedTuple):
    """The text tower of the image encoder `name`, and where its weights are."""

    name: str
    weights: str

    @property
    def logits(self) -> tuple[float, float]:
        """The scale and the bias that make a logit of a cosine. Other weights have their own."""
        if self.weights != "pretrained":
            keys = "logit_scale", "logit_bias"
            own = read_state_dict(find_file(self.weights), keys.__contains__)
            if len(own) == len(keys):
                return math.exp(own["logit_scale"].item()), float(own["logit_bias"].item())
        return encoder_spec(self.name).text_logits or (1.0, 0.0)

    def describe(self, names: Sequence[str], width: int, *, keep: bool = False) -> np.ndarray:
        """Unit vectors [len(names), width], for features whose first channels are that encoder's.

        `keep` is for a caller that will ask again: the tower then stays in memory.
        """
        texts = [wording.format(readable(name)) for name in names for wording in _WORDINGS]
        vectors = text_vectors(texts, self.weights, self.name, keep=keep)
        means = unit_rows(vectors.reshape(len(names), len(_WORDINGS), -1).mean(axis=1))
        return np.pad(means, ((0, 0), (0, width - means.shape[1])))
