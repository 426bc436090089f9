"""`Adaptation` of a small network that is to stand alone. See docs/reference/mobile.md.

Shapes are as there, with T channels of the teacher's features.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array
from ml_collections import ConfigDict

from fopro_jax.config import override
from fopro_jax.data.roster import Role, Roster
from fopro_jax.encoders.base import Variables
from fopro_jax.vectors import unit
from fopro_jax.webly.adaptation import Adaptation
from fopro_jax.webly.collective import mean_share
from fopro_jax.webly.sampler import Sampler
from fopro_jax.webly.state import Batch, Metrics, Params, TrainState


class Distillation(Adaptation):
    """From any view of an image, it also learns the teacher's features of the whole image."""

    def sampler_of(self, roster: Roster, more_shots: float = 1.0) -> Sampler:
        """Unlabelled photos join the trusted ones' quota, and can double it."""
        is_pool, labels = roster.roles == Role.UNLABELLED, self.prior.likeliest()[0]
        roles = np.where(is_pool, np.int8(Role.TRUSTED), roster.roles)
        joined = dataclasses.replace(roster, roles=roles, labels=labels)
        share = np.sum(is_pool & roster.included) / max(np.sum(joined.trusted & roster.included), 1)
        return super().sampler_of(joined, more_shots + share)

    def init(self, key: Array, encoder: Variables) -> TrainState:
        state, shape = (
            super().init(key, encoder),
            (self.backbone.width, self.prior.features.shape[1]),
        )
        classifier = state.params["classifier"] | {"projection": jnp.zeros(shape)}
        return state.replace(params=state.params | {"classifier": classifier})

    def first_classifier(self, vectors: Array, embeddings: np.ndarray, rows: np.ndarray) -> Params:
        """The projection starts as a ridge regression, or its noise would damage the encoder."""
        gram = embeddings.T @ embeddings + np.eye(embeddings.shape[1], dtype=np.float32)
        kernel = np.linalg.solve(gram, embeddings.T @ self.prior.features[rows].astype(np.float32))
        kernel /= np.linalg.norm(kernel, axis=0).mean() + 1e-9
        return {"vectors": vectors, "projection": kernel}

    def _losses(
        self,
        state: TrainState,
        params: Params,
        embeddings: Array,
        keys: Array | None,
        prior: Array,
        batch: Batch,
    ) -> tuple[Metrics, Array]:
        terms, beliefs = super()._losses(state, params, embeddings, keys, prior, batch)
        imitated = unit(embeddings @ params["classifier"]["projection"])
        distances = 1 - jnp.sum(imitated * state.memory.prior.features[batch.rows], axis=-1)
        features = self.config.student.feature_weight * mean_share(distances, batch.valid)
        return terms | {"features": features}, beliefs

    def _encode(self, state: TrainState, trained: Params, view: Array) -> Array:
        """Depthwise kernels and norms stay. They are 3% of the weights, and slow to learn."""

        def held(path: tuple[Any, ...], leaf: Array) -> Array:
            stays = leaf.shape[2:-1] == (1,) or path[-2].key.startswith("bn")
            return jax.lax.stop_gradient(leaf) if stays else leaf

        return super()._encode(state, jax.tree.map_with_path(held, trained), view)


def suited_to_teacher(config: ConfigDict, has_room: bool) -> ConfigDict:
    """The student keeps close to pretrained features only where those part the classes.

    Where they leave room, imitating the teacher's would teach it to confuse the same classes.
    """
    if has_room:
        return override(config, {"student.feature_weight": 0.0})
    rate = config.optimizer.encoder_rate_scale * config.student.damping
    return override(config, {"optimizer.encoder_rate_scale": rate})


def in_eight_bits(blocks: Params) -> Params:
    """With the kernels that no norm follows on a grid of 255 steps, which an export keeps small."""
    flat = traverse_util.flatten_dict(jax.tree.map(np.array, blocks))
    for (*layer, name), kernel in flat.items():
        if name == "kernel" and (*layer, "bias") in flat:
            steps = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0) / 127 + 1e-30
            kernel[...] = np.rint(kernel / steps) * steps
    return traverse_util.unflatten_dict(flat)
