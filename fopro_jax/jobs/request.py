"""What a run is asked for, and what its slow part gives to its quick part."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from fopro_jax.data.roster import Judgement, Roster
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.plan import Plan
from fopro_jax.recipe.rows import Encoded


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """`roster` has the user's corrections. `meanings` say in words what each class is."""

    plan: Plan
    classifies: bool
    sets: Sets
    roster: Roster
    meanings: Sequence[str] = ()
    unwanted: Sequence[str] = ()
    started: float = dataclasses.field(default_factory=time.monotonic)


class Learnt(NamedTuple):
    """The slow part of a run. A paper's method also gives its own `verdicts` and `readout`.

    With a `student`, the `encoders` are its own, and `encoded` is by its teacher.
    """

    encoders: tuple[FrozenEncoder, ...]
    encoded: Encoded
    metrics: dict[str, Any]
    verdicts: Judgement | None = None
    readout: dict[str, Any] | None = None
    student: Encoded | None = None

    @property
    def shipped(self) -> Encoded:
        """By the model's encoders."""
        return self.student or self.encoded
