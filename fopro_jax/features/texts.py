"""Class names and other phrases as vectors in SigLIP 2's space, each computed once."""

import contextlib
from collections.abc import Sequence

import numpy as np

from fopro_jax.cache import ENCODING, code_digest
from fopro_jax.encoders.names import NAME_ENCODER, readable
from fopro_jax.encoders.registry import weights_fingerprint
from fopro_jax.formats.value_cache import ValueCache
from fopro_jax.vectors import unit_rows

# The wording alone moves a name's accuracy by several points, and a mean evens that out.
_WORDINGS = ("{}", "a photo of a {}.", "this is a photo of {}.")


def describe(names: Sequence[str], weights: str, width: int, *, keep: bool = False) -> np.ndarray:
    """Unit vectors [len(names), width], for features whose first channels are SigLIP 2's.

    `keep` is for a caller that will ask again: the text tower then stays in memory.
    """
    texts = [wording.format(readable(name)) for name in names for wording in _WORDINGS]
    recipe = f"text {weights_fingerprint(NAME_ENCODER, weights, 0)} {code_digest(*ENCODING)}"
    with contextlib.closing(ValueCache(recipe)) as cache:
        known = {text: cache.get(text.encode()) for text in texts}
        if missing := [text for text in known if known[text] is None]:
            from fopro_jax.encoders.siglip_text import embed_texts

            for text, vector in zip(missing, embed_texts(missing, weights, keep=keep), strict=True):
                known[text] = value = vector.astype(np.float32).tobytes()
                cache.put(text.encode(), value)
    vectors = np.stack([np.frombuffer(known[text] or b"", np.float32) for text in texts])
    means = unit_rows(vectors.reshape(len(names), len(_WORDINGS), -1).mean(axis=1))
    return np.pad(means, ((0, 0), (0, width - means.shape[1])))
