"""Runs a method of webly/ through the gradient loop, from a config to a model."""

import dataclasses
import math
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.data.roster import OUTLIER, Role, Roster
from fopro_jax.encoders.base import Variables, select_blocks
from fopro_jax.encoders.registry import create_encoder
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.features.frozen import FrozenEncoder
from fopro_jax.features.weights import Weights
from fopro_jax.jobs.encoding import embed_on_all_hosts, main_encoder
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.results import Conclusion
from fopro_jax.jobs.settings import trainer_method
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.model.atlas import compress, locate
from fopro_jax.model.atlas_fitting import chart
from fopro_jax.model.linear_head import LinearHead
from fopro_jax.model.model import Model, Output
from fopro_jax.precision import compute_dtype
from fopro_jax.review.class_summaries import photo_needs
from fopro_jax.review.layout import Layout, draw_sample
from fopro_jax.training import hosts
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import CachedInputs, ImageInputs, Inputs
from fopro_jax.training.loop import fit
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.method import Method
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.state import Batch, Params, TrainState


@dataclasses.dataclass(frozen=True)
class Setup:
    """`encoder` is the whole encoder, as it was loaded."""

    method: Method
    feed: Feed
    encoder: FrozenEncoder
    warm_heads: Params | None = None

    @property
    def trained_variables(self) -> Variables:
        backbone = self.method.backbone
        variables = self.encoder.weights.variables
        return select_blocks(variables, backbone.start, backbone.encoder.num_blocks)

    def model(self, state: TrainState, class_names: tuple[str, ...]) -> Model:
        loaded, state = on_host(self.encoder.weights.variables), on_host(state)
        variables = {
            "params": loaded["params"] | state.params["encoder"],
            "batch_stats": loaded["batch_stats"] | state.batch_stats["encoder"],
        }
        fingerprint = None if self.method.backbone.trains else self.encoder.weights.fingerprint
        encoder = dataclasses.replace(self.encoder, weights=Weights.of(variables, fingerprint))
        head = LinearHead(on_host(self.method.readout(state)))
        return Model(class_names=class_names, encoders=(encoder,), head=head)


def create_backbone(config: ConfigDict) -> Backbone:
    settings = config.encoder
    encoder = create_encoder(
        settings.name, dtype=compute_dtype(config.precision), remat=settings.remat
    )
    return Backbone(
        encoder=encoder,
        start=encoder.num_blocks - math.ceil(settings.trained_share * encoder.num_blocks - 1e-6),
        width=shapes_of(encoder, config.image_size).output[-1],
        batch_size=config.batch_size,
        group_size=settings.group_size,
        weak_ops=config.views.weak.ops,
        strong_ops=config.views.strong.ops,
        feature_dropout=config.views.feature_dropout,
    )


def set_up(config: ConfigDict, sets: Sets, roster: Roster, devices: Devices) -> Setup:
    """Loads the encoder, and runs its frozen blocks over the images that are not yet cached."""
    backbone = create_backbone(config)
    with hosts.together():
        warm = load_warm_start(config, sets.class_names) if config.warm_start else None
        encoder = main_encoder(config, warm)
    inputs: Inputs = ImageInputs(sets.web, sets.shots, config.image_size, config.views)
    if backbone.start:
        embedder, views = encoder.embedder(backbone.start), config.views.shots
        web, web_readable = embed_on_all_hosts(embedder, sets.web, views[:1], "Encoding web files")
        shots, shots_readable = embed_on_all_hosts(
            embedder, sets.shots, views, "Encoding trusted photos"
        )
        readable = np.concatenate([web_readable, shots_readable])
        inputs = CachedInputs(web, shots, readable)
        roster = dataclasses.replace(roster, included=roster.included & readable)
    sets.check_usable(roster)
    method = METHODS[trainer_method(config)](config, backbone, roster)
    feed = Feed(
        inputs=inputs,
        roster=roster,
        sampler=method.sampler,
        devices=devices,
        batch_size=config.batch_size,
        seed=config.seed,
    )
    return Setup(method, feed, encoder, warm.heads if warm else None)


def run_trainer(
    config: ConfigDict, sets: Sets, roster: Roster, folder: Path
) -> tuple[Conclusion, Model]:
    """Trains, or goes on from the checkpoints in `folder`. Every host gets the same result."""
    setup, names = set_up(config, sets, roster, Devices(config.parallel)), sets.class_names
    frozen = setup.encoder.weights.fingerprint if setup.method.backbone.start else None
    state, history, resumed_from_step = fit(
        setup.method, setup.trained_variables, setup.feed, folder, setup.warm_heads, frozen
    )
    judgement, model = setup.method.judge(state, setup.feed.survey), setup.model(state, names)
    labels = np.where(judgement.readable & roster.web, judgement.labels, OUTLIER)
    labels = np.where(roster.verified & judgement.readable, roster.labels, labels)
    rows, features = _sample_features(setup, state, model, sets, labels)
    labels, is_shot = labels[rows], roster.trusted[rows]
    learnt = (labels != OUTLIER) & roster.included[rows]
    atlas, cosines = chart(features[learnt], labels[learnt], is_shot[learnt], len(names))
    conclusion = Conclusion(
        judgement=judgement,
        layout=Layout(rows, labels, locate(atlas, features), atlas.prototypes),
        needs=photo_needs(names, labels[learnt & is_shot], cosines),
        metrics={
            "devices": setup.feed.devices.count,
            "steps": int(state.step),
            "resumed_from_step": resumed_from_step,
            "history": history,
        },
    )
    head = LinearHead(on_host(setup.method.readout(state)), atlas if learnt.any() else None)
    return conclusion, dataclasses.replace(model, head=head)


def _sample_features(
    setup: Setup, state: TrainState, model: Model, sets: Sets, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Readable rows [M], whatever the run's size, and their compressed features [M, d]."""
    roster = setup.feed.roster
    web, shots = (
        draw_sample(roster.roles, labels, roster.classes, role) for role in (Role.WEB, Role.TRUSTED)
    )

    def measure(state: TrainState, batch: Batch) -> jax.Array:
        return compress(setup.method.features(state, batch))

    found, readable = setup.feed.survey(measure, state, web)
    rows, features = web[readable].tolist(), list(found[readable])
    # The shots stand for the photos to come, so they take the path that those will.
    outputs = model.run(sets.shots.take(shots - len(sets.web)), "Encoding trusted photos")
    for row, output in zip(shots, outputs, strict=True):
        if isinstance(output, Output):
            rows.append(row)
            features.append(np.asarray(compress(output.features[None]))[0])
    return np.array(rows, int), np.stack(features)
