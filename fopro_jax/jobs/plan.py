"""What kind of run a config asks for. It is decided here, and nowhere else."""

import dataclasses
import math
from pathlib import Path

from ml_collections import ConfigDict

from fopro_jax.encoders.registry import create_encoder, encoder_spec, output_shape
from fopro_jax.features.texts import TextEncoder
from fopro_jax.precision import compute_dtype
from fopro_jax.webly.backbone import Backbone

RECIPE = "recipe"
ADAPTATION = "adaptation"  # The method that trains an encoder for the recipe.
MAIN = "encoder"  # In `config.encoders`, the one that `config.encoder` describes.


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run judges on frozen encoders, trains one, or does the one and then the other.

    Attributes:
        frozen: The name and weights of each encoder to judge with. One that reads words is first.
        method: The trainer's, or "" if it does not run.
    """

    config: ConfigDict
    frozen: tuple[tuple[str, str], ...]
    method: str

    @classmethod
    def of(cls, config: ConfigDict) -> "Plan":
        if config.method != RECIPE:
            return cls(config, (), config.method)
        frozen = []
        for entry in config.encoders:
            name, _, weights = str(entry).partition("=")
            main = config.encoder.name, config.encoder.weights
            frozen.append(main if entry == MAIN else (name, weights or "pretrained"))
        frozen.sort(key=lambda one: encoder_spec(one[0]).text_logits is None)
        method = ADAPTATION if config.encoder.trained_share else ""
        return cls(config, tuple(dict.fromkeys(frozen)), method)

    @property
    def is_paper(self) -> bool:
        """Whether the method runs as published, so that its own verdicts and classifier stand."""
        return not self.frozen

    @property
    def has_student(self) -> bool:
        """Whether the frozen encoders only teach, and the one that trains is the whole model."""
        return self.method == ADAPTATION and self.config.student.alone

    @property
    def text(self) -> TextEncoder | None:
        """What reads names, if anything does."""
        if self.is_paper or not self.config.recipe.read_names:
            return None
        name, weights = self.frozen[0]
        if encoder_spec(name).text_logits is None or weights == "random":
            return None
        is_file = (file := Path(weights).expanduser()).is_file()
        return TextEncoder(name, str(file.resolve()) if is_file else weights)


def create_backbone(config: ConfigDict) -> Backbone:
    settings = config.encoder
    encoder = create_encoder(
        settings.name, dtype=compute_dtype(config.precision), remat=settings.remat
    )
    return Backbone(
        encoder=encoder,
        start=encoder.num_blocks - math.ceil(settings.trained_share * encoder.num_blocks - 1e-6),
        width=output_shape(settings.name, config.image_size)[-1],
        batch_size=config.batch_size,
        group_size=settings.group_size,
        weak_ops=config.views.weak.ops,
        strong_ops=config.views.strong.ops,
        feature_dropout=config.views.feature_dropout,
    )
