"""Runs a method of webly/ through the gradient loop: from a config to an encoder and verdicts."""

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from fopro_jax.cache import scratch_dir
from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.roster import Judgement, Roster
from fopro_jax.encoders.base import select_blocks
from fopro_jax.encoders.registry import nearest_image_size
from fopro_jax.errors import explaining_memory
from fopro_jax.features.frozen import FrozenEncoder, encode_views
from fopro_jax.jobs.encoding import load_encoder
from fopro_jax.jobs.inputs import Sets
from fopro_jax.jobs.plan import Plan, create_backbone
from fopro_jax.jobs.warm_start import load_warm_start
from fopro_jax.recipe.priors import Priors
from fopro_jax.training import hosts
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.feed import Feed
from fopro_jax.training.inputs import CachedInputs, ImageInputs, Inputs
from fopro_jax.training.loop import fit
from fopro_jax.webly.adaptation import Adaptation, Prior
from fopro_jax.webly.distillation import Distillation, in_eight_bits, suited_to_teacher
from fopro_jax.webly.method import Method
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.state import Params


class Trained(NamedTuple):
    """`readout` is the method's own classifier."""

    encoder: FrozenEncoder
    metrics: dict[str, Any]
    verdicts: Judgement
    readout: Params


_explaining_memory = explaining_memory(
    "Lower --config.batch_size or --config.image_size, set --config.encoder.remat=True, or lower "
    "--config.encoder.trained_share."
)


@_explaining_memory
def run_trainer(plan: Plan, sets: Sets, roster: Roster, folder: Path) -> Trained:
    """Trains, or goes on from the checkpoints in `folder`. Every host gets the same result."""
    config, backbone = plan.config, create_backbone(plan.config)
    encoder, heads = _first_weights(config, sets)
    inputs: Inputs = ImageInputs((sets.web, sets.shots), config.image_size, config.views)
    if backbone.start:
        stop, views = backbone.start if backbone.trains else None, config.views.shots
        frozen = dataclasses.replace(encoder, stop=stop, views=views)
        web = _encode(dataclasses.replace(frozen, views=views[:1]), sets.web, "web files")
        shots = _encode(frozen, sets.shots, "trusted photos")
        inputs = CachedInputs(web[0], shots[0], readable := np.append(web[1], shots[1]))
        roster = dataclasses.replace(roster, included=roster.included & readable)
    sets.check_usable(roster)
    method = METHODS[plan.method](config, backbone, roster)
    feed = _feed(method, inputs)
    trained = fit(
        method,
        select_blocks(encoder.variables, backbone.start, backbone.encoder.num_blocks),
        feed,
        folder,
        heads=heads,
        frozen=encoder.fingerprint if backbone.start else None,
    )
    verdicts, state = method.judge(trained.state, feed.survey), on_host(trained.state)
    if backbone.trains:
        encoder = _with_blocks(encoder, state.params["encoder"], state.batch_stats["encoder"])
    return Trained(encoder, trained.metrics, verdicts, on_host(method.readout(state)))


@_explaining_memory
def adapt_encoder(
    plan: Plan, sets: Sets, roster: Roster, priors: Priors, folder: Path, taught: Any = None
) -> tuple[FrozenEncoder, FrozenEncoder, dict[str, Any]]:
    """As `run_trainer`: the encoder, the same before the held-out rows joined, and metrics.

    A student is `taught` these features, [N, any].
    """
    config, backbone = plan.config, create_backbone(plan.config)
    encoder, _ = _first_weights(config, sets)
    size = nearest_image_size(encoder.name, min(config.adapt.image_size, config.image_size))
    if plan.has_student:
        config = suited_to_teacher(config, bool(priors.has_room))
    method = (Distillation if plan.has_student else Adaptation)(
        config,
        backbone,
        dataclasses.replace(roster, included=priors.trains),
        Prior(priors.candidates, priors.shares, taught),
        priors.is_held_out,
    )
    views = ConfigDict(config.views.to_dict() | {"flip": False, "shots": config.views.shots[:1]})
    inputs = ImageInputs(tuple(sets.by_role.values()), size, views)
    trained = fit(method, encoder.variables, _feed(method, inputs), folder)
    encoder = dataclasses.replace(encoder, views=views.shots, crops_wide=False)
    averages = trained.state.memory.momentum_encoder, trained.state.memory.early_encoder
    store = in_eight_bits if plan.has_student else on_host
    last, early = (_with_blocks(encoder, store(blocks), {}) for blocks in averages)
    return last, early, trained.metrics


def _first_weights(config: ConfigDict, sets: Sets) -> tuple[FrozenEncoder, Params | None]:
    """The encoder, and a warm start's heads."""
    with hosts.together():
        warm = load_warm_start(config, sets.class_names)
        encoder = load_encoder(config, config.encoder.name, config.encoder.weights, warm)
    return encoder, warm.heads if warm else None


def _feed(method: Method, inputs: Inputs) -> Feed:
    return Feed(
        inputs=inputs,
        roster=method.roster,
        sampler=method.sampler,
        devices=Devices(method.config.parallel),
        batch_size=method.config.batch_size,
        seed=method.config.seed,
    )


def _with_blocks(encoder: FrozenEncoder, params: Params, stats: Params) -> FrozenEncoder:
    trained = {"params": params, "batch_stats": stats}
    variables = {kind: encoder.variables[kind] | blocks for kind, blocks in trained.items()}
    return dataclasses.replace(encoder, variables=variables, fingerprint=None)


def _encode(encoder: FrozenEncoder, images: ImageSet, what: str) -> tuple[np.ndarray, np.ndarray]:
    """[N, views, ...], mapped from a temporary file, and bool[N]: which were readable.

    Each host encodes its share of the images, and gets them all.
    """
    own = hosts.own_images(images)
    blank: np.ndarray = np.zeros((len(encoder.views), *encoder.shape), encoder.dtype)
    if not len(images):
        return blank[None][:0], np.zeros(0, bool)
    readable = []

    def outputs() -> Iterator[np.ndarray]:
        for result in encode_views([encoder], own, f"Encoding {what}"):
            readable.append(isinstance(result, list))
            yield result[0] if isinstance(result, list) else blank

    with tempfile.TemporaryFile(dir=scratch_dir()) as file:
        for chunk in hosts.exchange_rows(outputs(), len(images), blank.shape, blank.dtype):
            file.write(chunk.tobytes())
        file.flush()
        mapped = np.memmap(file, blank.dtype, "r", shape=(len(images), *blank.shape))
    return mapped, hosts.all_rows(np.array(readable, bool), len(images))
