"""CleanNet (Lee et al., 2018): a learnt match between an image and its class weights its loss.

Its verification labels come from the shots: a shot matches its own class, and no other.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.vectors import unit
from fopro_jax.webly.baselines.features import survey_features
from fopro_jax.webly.baselines.vanilla import WARM_UP, Vanilla
from fopro_jax.webly.method import Stage, Survey
from fopro_jax.webly.state import Batch, Params, TrainState

MARGIN, RECONSTRUCTION_WEIGHT, UNVERIFIED_WEIGHT = 0.1, 0.1, 0.1
_CLASSES_PER_STEP, _IMAGES_PER_CLASS, _CHUNK = 8, 4, 256
_OPTIMIZER = optax.adam(1e-3)


class Matcher(nn.Module):
    """References [n, R, D] and images [..., D] -> cosines [..., n], and the images rebuilt."""

    @nn.compact
    def __call__(self, references: Array, images: Array) -> tuple[Array, Array]:
        def layers(x: Array, *widths: int) -> Array:
            for width in widths:
                x = nn.tanh(nn.Dense(width)(x))
            return x

        hidden = layers(references, 512, 256)
        attention = nn.softmax(nn.Dense(1, use_bias=False)(layers(hidden, 256)), axis=1)
        classes = layers(jnp.sum(attention * hidden, axis=1), 128)
        queries = layers(images, 256, 128)
        return unit(queries) @ unit(classes).T, layers(queries, 256, images.shape[-1])


def match_loss(cosines: Array, matches: Array) -> Array:
    """Pulls a matching pair together, and pushes any other below the margin."""
    return jnp.where(matches, 1 - cosines, jnp.maximum(cosines - MARGIN, 0))


def matcher_loss(cosines: Array, errors: Array, is_verified: Array) -> Array:
    """The loss on m images of each of n classes. cosines [n, m, n], the others [n, m]."""
    own = jnp.eye(len(cosines), dtype=bool)[:, None]
    pairs = match_loss(cosines, own)
    # A shot's mismatches weigh as much in all as its one match.
    verified = jnp.sum(jnp.where(own, pairs, pairs / max(len(cosines) - 1, 1)), axis=-1)
    given = jnp.sum(cosines * own, axis=-1)
    unverified = UNVERIFIED_WEIGHT * match_loss(given, given >= MARGIN)
    return jnp.mean(jnp.where(is_verified, verified, unverified) + RECONSTRUCTION_WEIGHT * errors)


def pick_references(features: np.ndarray, count: int) -> np.ndarray:
    """The k-means centres of one class. [n, D] -> [count, D]."""
    from sklearn.cluster import KMeans

    distinct = np.unique(features, axis=0)
    if len(distinct) > count:
        distinct = KMeans(count, n_init=1, random_state=0).fit(features).cluster_centers_
    return np.resize(distinct, (count, features.shape[1]))


_init, _match = jax.jit(Matcher().init), jax.jit(Matcher().apply)


@jax.jit
def _step(
    params: Params, opt_state: optax.OptState, references: Array, images: Array, is_verified: Array
) -> tuple[optax.Params, optax.OptState]:
    def loss(params: Params) -> Array:
        cosines, rebuilt = _match(params, references, images)
        return matcher_loss(cosines, jnp.sum(jnp.square(rebuilt - images), axis=-1), is_verified)

    updates, opt_state = _OPTIMIZER.update(jax.grad(loss)(params), opt_state)
    return optax.apply_updates(params, updates), opt_state


class CleanNet(Vanilla):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        return super().init(key, encoder).replace(memory={"weights": jnp.ones(len(self.roster))})

    def stages(self) -> list[Stage]:
        first, second = self.split_steps(self.config.baselines.cleannet.warm_up)
        return [self.stage(WARM_UP, first), self.stage("fine-tuning", second, None, self.match)]

    def weigh(
        self, stage: Stage, state: TrainState, batch: Batch, cross_entropy: Array
    ) -> tuple[Array, Params]:
        return state.memory["weights"][batch.rows], state.memory

    def match(self, state: TrainState, survey: Survey) -> TrainState:
        """Trains the matcher, and weights each image by its cosine with its class, or by 0."""
        features, classes = survey_features(self, state, survey)
        features -= features.mean(axis=0)
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        classes, count = list(filter(len, classes)), self.config.baselines.cleannet.references
        references = np.stack([pick_references(features[rows], count) for rows in classes])
        params = self._fit_matcher(features, classes, references)
        weights = np.ones(len(features), np.float32)
        for rows, own in zip(classes, references, strict=True):
            # Repeats fill the last chunk, so that one compiled shape serves every class.
            for chunk in np.resize(rows, (-(-len(rows) // _CHUNK), _CHUNK)):
                weights[chunk] = np.maximum(_match(params, own[None], features[chunk])[0], 0)[:, 0]
        return state.replace(memory={"weights": weights})

    def _fit_matcher(
        self, features: np.ndarray, classes: list[np.ndarray], references: np.ndarray
    ) -> Params:
        verified, rng = self.roster.verified, np.random.default_rng(self.config.seed)
        if not verified.any():  # The web labels are then all there is to learn a match from.
            verified = np.ones_like(verified)
        pools = [(rows[verified[rows]] if verified[rows].any() else rows, rows) for rows in classes]
        params = _init(jax.random.key(self.config.seed), references[:1], features[:1])
        opt_state = jax.jit(_OPTIMIZER.init)(params)
        for _ in range(self.config.baselines.cleannet.steps):
            drawn = rng.permutation(len(classes))[:_CLASSES_PER_STEP]
            rows = np.stack(
                [np.hstack([rng.choice(p, _IMAGES_PER_CLASS) for p in pools[k]]) for k in drawn]
            )
            params, opt_state = _step(
                params, opt_state, references[drawn], features[rows], verified[rows]
            )
        return params
