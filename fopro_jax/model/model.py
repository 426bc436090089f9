"""A finished model: its encoders, its head and its classes."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.features.frozen import FrozenEncoder, encode_photos, join_features
from fopro_jax.features.products import Product
from fopro_jax.features.sweep import Images
from fopro_jax.features.texts import TextEncoder
from fopro_jax.model.earlier_heads import extend, highest, score_atlas, score_prototypes
from fopro_jax.recipe.classifier import Statistics, first_channels, to_head
from fopro_jax.recipe.head import Head
from fopro_jax.vectors import unit_rows

REMOVED = -1
_CHUNK = 64


class Output(NamedTuple):
    """For one image, or with a leading axis for many.

    Attributes:
        features: [D], as the head takes them.
        logits: [C].
        strangeness: [], positive for a photo of no known class.
    """

    features: Any
    logits: Any
    strangeness: Any


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """All that prediction needs.

    Attributes:
        statistics: What editing its classes needs, beside the head.
        fixed: What decides among the first classes, if the head does not: a network's own
            `readout`, and of earlier formats a `head` of prototypes or an `atlas`.
        members: For each class of the head, its place in `class_names`, or REMOVED. Classes that
            were merged share a place. Empty if they are the same.
        text_weights: Where the weights that read names are, if the first encoder has such a twin.
        aliases: What each class that was renamed or merged is now called; "" if it was removed.
    """

    class_names: tuple[str, ...]
    encoders: tuple[FrozenEncoder, ...]
    head: Head = dataclasses.field(repr=False)
    statistics: Statistics = dataclasses.field(repr=False)
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    members: tuple[int, ...] = ()
    text_weights: str = ""
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def text(self) -> TextEncoder | None:
        return TextEncoder(self.encoders[0].name, self.text_weights) if self.text_weights else None

    @property
    def places(self) -> np.ndarray:
        """`members`, written out."""
        return np.array(self.members or range(len(self.class_names)))

    @property
    def fixed_classes(self) -> int:
        """How many of the head's classes `fixed` decides among."""
        if "head" in self.fixed:
            return len(self.fixed["head"]["names"])
        if "atlas" in self.fixed:
            return len(self.fixed["atlas"]["prototypes"])
        return self.fixed["readout"]["kernel"].shape[1] if self.fixed else 0

    def with_statistics(self, statistics: Statistics, **changes: Any) -> "Model":
        return dataclasses.replace(self, head=to_head(statistics), statistics=statistics, **changes)

    def with_first_encoder(self) -> "Model":
        """It needs no image and no training."""
        if len(self.encoders) == 1:
            return self
        narrow = first_channels(self.statistics, self.encoders[0].width)
        return self.with_statistics(narrow, encoders=self.encoders[:1], fixed={})

    def answer(self, parts: Sequence[Any]) -> Output:
        """From each encoder's features [B, D], in NumPy or JAX."""
        features = join_features(self.encoders, parts)
        logits, strangeness = self.head.answer(features, is_kept := self.places != REMOVED)
        if self.fixed:
            logits, strangeness = self._with_fixed(
                features, parts[-1], logits, strangeness, is_kept
            )
        if self.members:
            xp, kept = logits.__array_namespace__(), np.flatnonzero(is_kept)
            odds = xp.exp(logits[:, kept] - logits[:, kept].max(axis=1, keepdims=True))
            merging = np.eye(len(self.class_names), dtype=np.float32)[self.places[kept]]
            logits = xp.log(odds @ merging + 1e-30)
        return Output(features, logits, strangeness)

    def run(
        self, images: Images, description: str, *, also: Sequence[Product] = (), keep: bool = True
    ) -> Iterator[Output | UnreadableImage]:
        """For each image in order, its output or why it cannot be read. See `sweep`."""
        remaining = encode_photos(self.encoders, images, description, also=also, keep=keep)
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            readable = [one for one in chunk if isinstance(one, list)]
            parts = [np.stack(part) for part in zip(*readable, strict=True)]
            columns = map(np.asarray, self.answer(parts) if parts else ())
            outputs = itertools.starmap(Output, zip(*columns, strict=True))
            yield from (next(outputs) if isinstance(one, list) else one for one in chunk)

    def _with_fixed(
        self, features: Any, raw: Any, logits: Any, strangeness: Any, is_kept: np.ndarray
    ) -> tuple[Any, Any]:
        """The head says only how far a later class leads, and whether its photos are known."""
        xp, count, own = logits.__array_namespace__(), self.fixed_classes, strangeness
        if readout := self.fixed.get("readout"):
            if whitening := readout.get("whitening"):
                raw = unit_rows((unit_rows(raw) - whitening["mean"]) @ whitening["matrix"])
            first = raw @ readout["kernel"] + readout.get("bias", 0.0)
            if atlas := self.fixed.get("atlas"):
                first, own = score_atlas(atlas, features, first, is_kept[:count])
        else:
            first, own = score_prototypes(self.fixed["head"], features, is_kept[:count])
        kept = xp.where(is_kept, logits := extend(first, logits), -np.inf)
        is_later = (highest(kept) > highest(kept[:, :count]))[:, 0]
        return logits, xp.where(is_later, strangeness, own)
