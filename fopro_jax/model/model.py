"""A finished model: all that prediction needs, in one Orbax checkpoint that can be moved."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fopro_jax.data.images import UnreadableImage
from fopro_jax.encoders.base import Variables
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.errors import FoproError
from fopro_jax.features.embedder import Embedder, Reader
from fopro_jax.formats.files import FORMAT_VERSION, check_format
from fopro_jax.formats.paths import check_utf8
from fopro_jax.formats.trees import load_tree, save_tree
from fopro_jax.model.atlas import Atlas, compress, extend_logits, strangeness
from fopro_jax.precision import compute_dtype
from fopro_jax.webly import heads
from fopro_jax.webly.state import Params

_CHUNK = 64


class Output(NamedTuple):
    """For one image, or with a leading axis for many.

    Attributes:
        features: [d], averaged over the test views and compressed.
        logits: [C].
        strangeness: [], positive for a photo of no known class.
    """

    features: Any
    logits: Any
    strangeness: Any


def answer(readout: Params, atlas: Atlas | None, features: jax.Array) -> Output:
    """From the encoder's features [B, D]."""
    logits, compressed = heads.classify(readout, features), compress(features)
    if atlas is None:
        return Output(compressed, logits, jnp.full(features.shape[0], -jnp.inf))
    logits = extend_logits(atlas, compressed, logits)
    return Output(compressed, logits, strangeness(atlas, compressed))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An encoder with every block's weights, and a readout from features to logits.

    Attributes:
        fingerprint: Names the weights if none of them trained, which lets features be cached.
        views: The fixed views whose features are averaged.
        atlas: Knows the added classes and the unknown photos. A model that came without images
            has none.
    """

    class_names: tuple[str, ...]
    encoder_name: str
    image_size: int
    crop_fraction: float
    views: tuple[str, ...]
    precision: str
    fingerprint: str | None
    encoder: Variables = dataclasses.field(repr=False)
    readout: Params = dataclasses.field(repr=False)
    atlas: Atlas | None = dataclasses.field(default=None, repr=False)

    def save(self, run: Path) -> None:
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        arrays = {name: settings.pop(name) for name in ("encoder", "readout")}
        if atlas := settings.pop("atlas"):
            arrays["atlas"] = atlas._asdict()
        settings["format_version"] = FORMAT_VERSION
        save_tree(run / "model", arrays, settings)

    @classmethod
    def load(cls, run: Path) -> "Model":
        path = (check_utf8(run) / "model").resolve()
        if not path.is_dir():
            is_run = (run / "config.json").is_file()
            raise FoproError(
                f"{run} has not finished training. Run its `fopro train` command again."
                if is_run
                else f"{run} is not a run folder. Give the --workdir of a `fopro train`."
            )
        arrays, settings = load_tree(path)
        check_format(settings.pop("format_version", None), run)
        if "atlas" in arrays:
            arrays["atlas"] = Atlas(**arrays["atlas"])
        settings |= {name: tuple(settings[name]) for name in ("class_names", "views")}
        return cls(**settings, **arrays)

    def with_atlas(self, atlas: Atlas | None, class_names: tuple[str, ...]) -> "Model":
        """A model with other classes, which shares this one's compiled encoder."""
        model = dataclasses.replace(self, atlas=atlas, class_names=class_names)
        vars(model)["embedder"] = self.embedder
        return model

    @functools.cached_property
    def embedder(self) -> Embedder:
        encoder = create_encoder(self.encoder_name, dtype=compute_dtype(self.precision))
        return Embedder(
            encoder=encoder,
            variables=self.encoder,
            stop=encoder.num_blocks,
            image_size=self.image_size,
            crop_fraction=self.crop_fraction,
            fingerprint=self.fingerprint,
        )

    def run(self, read: Reader, count: int, description: str) -> Iterator[Output | UnreadableImage]:
        """For each image in order, its output or why it cannot be read."""
        results = self.embedder.stream(read, count, self.views, description)
        while chunk := list(itertools.islice(results, _CHUNK)):
            # Asking the embedder for the width would trace the encoder a second time.
            shapes = [result.shape[1:] for result in chunk if isinstance(result, np.ndarray)]
            features = np.zeros((_CHUNK, *(shapes or [self.embedder.output.shape])[0]), np.float32)
            for row, result in enumerate(chunk):
                if isinstance(result, np.ndarray):
                    features[row] = result.mean(axis=0, dtype=np.float32)
            outputs = jax.device_get(self._answer(features))
            for row, result in enumerate(chunk):
                yield (
                    result
                    if isinstance(result, UnreadableImage)
                    else Output(*(column[row] for column in outputs))
                )

    @functools.cached_property
    def _answer(self) -> Callable[[np.ndarray], Output]:
        return functools.partial(jax.jit(answer), *jax.device_put((self.readout, self.atlas)))
