"""An encoder's variables and their name. A run whose features are all cached never reads them."""

import dataclasses
import functools
from collections.abc import Callable

from fopro_jax.cache import ENCODING, code_digest
from fopro_jax.encoders.base import Variables
from fopro_jax.encoders.registry import load_variables, weights_fingerprint
from fopro_jax.formats.value_cache import remember


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """`fingerprint` names them if none of them trained, which lets features be cached."""

    read: Callable[[], Variables]
    fingerprint: str | None

    @classmethod
    def of(cls, variables: Variables, fingerprint: str | None = None) -> "Weights":
        return cls(functools.partial(dict, variables), fingerprint)

    @classmethod
    def named(cls, name: str, source: str, *, image_size: int, seed: int = 0) -> "Weights":
        """Those that `load_variables` gives. New ones are read at once, to refuse them early."""
        read = functools.partial(load_variables, name, source, image_size=image_size, seed=seed)
        fingerprint = weights_fingerprint(name, source, seed)
        weights = cls(read, fingerprint)
        recipe = f"weights that load {code_digest(*ENCODING)}"
        remember(recipe, fingerprint.encode(), lambda: " ".join(weights.variables).encode())
        return weights

    @functools.cached_property
    def variables(self) -> Variables:
        return self.read()
