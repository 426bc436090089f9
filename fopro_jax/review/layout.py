"""Where a sample of a run's images lies among its classes."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fopro_jax.data.roster import OUTLIER, Role, draw_per_class
from fopro_jax.recipe.by_class import class_sums
from fopro_jax.recipe.streaming import Features, read
from fopro_jax.review.findings import Mark
from fopro_jax.review.gallery import spread
from fopro_jax.vectors import unit_rows

# Of web images, and of shots: how many in all, and how many of a class even if that is more.
_SAMPLES = {Role.WEB: (8192, 8), Role.TRUSTED: (2048, 2)}
_MAP_POINTS, _MAP_CLASSES, _MAP_SHOTS = 1000, 40, 4


def tsne(points: np.ndarray) -> np.ndarray:
    """[N, d] -> [N, 2]. A small map needs few steps and a coarse tree."""
    from sklearn.manifold import TSNE  # It takes a second to import.

    model = TSNE(early_exaggeration=4, max_iter=300, init="random", random_state=0, angle=1)
    model.set_params(perplexity=np.clip(len(points) / 4, 1, 30))
    with threadpool_limits(1):  # Or the map would depend on the number of cores.
        return model.fit_transform(points).astype(float)


class Layout(NamedTuple):
    """M images.

    Attributes:
        rows: int[M], in the roster.
        labels: int[M], after correction, or OUTLIER.
        points: [M, d], of unit length.
        prototypes: [C, d], of unit length.
    """

    rows: np.ndarray
    labels: np.ndarray
    points: np.ndarray
    prototypes: np.ndarray

    @classmethod
    def of_sample(
        cls, features: Features, roles: np.ndarray, labels: np.ndarray, classes: int
    ) -> "Layout":
        """Of a fixed random draw from each label, of those rows whose role is in `_SAMPLES`."""
        drawn = []
        for role, (in_all, fewest) in _SAMPLES.items():
            own = np.flatnonzero(roles == role)
            drawn.append(own[draw_per_class(labels[own], max(in_all // classes, fewest), seed=0)])
        rows = np.sort(np.concatenate(drawn))
        points, labels = read(features, rows), labels[rows]
        points = unit_rows(points - points.sum(axis=0) / max(len(points), 1))
        sums = class_sums(points, np.maximum(labels, 0), labels != OUTLIER, classes)
        return cls(rows, labels, points, unit_rows(sums))

    def closeness(self, given: np.ndarray) -> np.ndarray:
        """[N]: each sampled row's cosine with the prototype of its given class, else NaN."""
        cosines = np.full(len(given), np.nan, np.float32)
        cosines[self.rows] = np.einsum("md,md->m", self.points, self.prototypes[given[self.rows]])
        return cosines

    def draw_map(self, roles: np.ndarray, given: np.ndarray) -> list[Mark]:
        """A t-SNE of the images, shots and prototypes of the classes that lost the most files."""
        rows, labels, points, prototypes = self
        if not len(rows):
            return []
        is_shot, owners = roles[rows] == Role.TRUSTED, np.where(labels < 0, given[rows], labels)
        lost = np.bincount(given[rows], labels != given[rows], len(prototypes))
        classes = sorted(np.unique(owners).tolist(), key=lambda k: -lost[k])[:_MAP_CLASSES]
        shots = [at for k in classes for at in np.flatnonzero(is_shot & (owners == k))[:_MAP_SHOTS]]
        web = np.flatnonzero(~is_shot & np.isin(owners, classes)).tolist()
        chosen = spread(web, _MAP_POINTS - len(shots) - len(classes)) + shots
        kinds = np.select([is_shot, labels < 0], ["shot", "outlier"], "web")
        marks = [(str(kinds[at]), int(owners[at]), int(rows[at])) for at in chosen]
        marks += [("prototype", label, -1) for label in classes]
        places = tsne(np.concatenate([points[chosen], prototypes[classes]]))
        places = (places - places.min(axis=0)) / (np.ptp(places, axis=0) + 1e-9)
        return [(x, y, *mark) for (x, y), mark in zip(places.round(4).tolist(), marks, strict=True)]
