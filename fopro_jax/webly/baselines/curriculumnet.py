"""CurriculumNet (Guo et al., 2018): a new model learns each class from its densest images out."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from fopro_jax.encoders.base import Variables
from fopro_jax.webly.baselines.features import survey_features
from fopro_jax.webly.baselines.vanilla import WARM_UP, Vanilla
from fopro_jax.webly.method import Stage, Survey
from fopro_jax.webly.state import Batch, Params, TrainState

# The loss weight of each tier, densest first, in each stage.
TIER_WEIGHTS = {
    WARM_UP: (1.0, 1.0, 1.0),
    "clean tier": (1.0, 0.0, 0.0),
    "two tiers": (1.0, 0.5, 0.0),
    "all tiers": (1.0, 0.5, 0.5),
}
_PCA_WIDTH, _MOST_NEIGHBOURS = 256, 4096


class Memory(struct.PyTreeNode):
    tiers: Array  # int32[N]
    first_params: Params  # Where the second model starts.
    first_stats: Params


def density_tiers(features: np.ndarray, percentile: float) -> np.ndarray:
    """One class's images, [n, D] -> int[n]: 0 for the densest of three clusters, up to 2.

    An image's density is the number of others within that percentile of all the distances.
    """
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.metrics import euclidean_distances

    if len(features) < 3:
        return np.zeros(len(features), np.int32)
    if min(features.shape) > _PCA_WIDTH:
        features = PCA(_PCA_WIDTH, random_state=0).fit_transform(features)
    distances = euclidean_distances(features, features[:: -(-len(features) // _MOST_NEIGHBOURS)])
    density = np.sum(distances < np.quantile(distances, percentile), axis=1, keepdims=True)
    clusters = KMeans(min(3, len(np.unique(density))), n_init=3, random_state=0).fit(density)
    return np.argsort(np.argsort(-clusters.cluster_centers_[:, 0]))[clusters.labels_]


class CurriculumNet(Vanilla):
    def init(self, key: Array, encoder: Variables) -> TrainState:
        state = super().init(key, encoder)
        tiers = jnp.zeros(len(self.roster), jnp.int32)
        return state.replace(memory=Memory(tiers, state.params, state.batch_stats))

    def stages(self) -> list[Stage]:
        first, rest = self.split_steps(self.config.baselines.curriculumnet.warm_up)
        optimizer, (_, clean, two, three) = self.optimizer(rest), TIER_WEIGHTS
        return [
            self.stage(WARM_UP, first),
            self.stage(clean, rest // 3, optimizer, self.design_curriculum),
            self.stage(two, rest // 3, optimizer),
            self.stage(three, rest - 2 * (rest // 3), optimizer),
        ]

    def design_curriculum(self, state: TrainState, survey: Survey) -> TrainState:
        features, classes = survey_features(self, state, survey)
        tiers, past = np.zeros(len(features), np.int32), state.memory
        percentile = self.config.baselines.curriculumnet.percentile
        for rows in classes:
            tiers[rows] = density_tiers(features[rows], percentile)
        return state.replace(
            params=past.first_params, batch_stats=past.first_stats, memory=past.replace(tiers=tiers)
        )

    def weigh(
        self, stage: Stage, state: TrainState, batch: Batch, cross_entropy: Array
    ) -> tuple[Array, Memory]:
        return jnp.array(TIER_WEIGHTS[stage.name])[state.memory.tiers[batch.rows]], state.memory
