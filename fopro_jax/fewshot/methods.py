"""Every few-shot method by name. A new one is one entry in `METHODS`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from fopro_jax.fewshot import afr, lrdc, metric, mixing, posterior
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.scaling import fit_scaling, scale_features


class Method(NamedTuple):
    """Pure functions, of which only the first sees an episode.

    Attributes:
      classify: (fitted, episode, key, config) to scores [queries, ways]. A query's scores never
        depend on the other queries.
      fit: (base classes, config) to a tree of arrays, once for all episodes. None if the method
        needs no base classes.
      transform: (fitted, features [n, d], config) to what episodes hold, each row on its own.
      reads_names: Whether it has any use for name vectors.
    """

    classify: Callable[[Any, Episode, jax.Array, ConfigDict], jax.Array]
    fit: Callable[[BaseClasses, ConfigDict], Any] | None = None
    transform: Callable[[Any, jax.Array, ConfigDict], jax.Array] = lambda _, x, config: x
    reads_names: bool = False


def _support_only(classify: Callable[[Episode], jax.Array]) -> Method:
    return Method(lambda _, episode, key, config: classify(episode))


def _trained_head(regulariser: Callable[[ConfigDict], mixing.Regulariser]) -> Method:
    return Method(
        lambda _, episode, key, config: mixing.classify(
            episode, key, config.head, regulariser(config)
        ),
        lambda base, config: fit_scaling(base, config.scaling),
        lambda scaling, features, config: scale_features(features, scaling, config.scaling),
    )


def _afr(lite: bool) -> Method:
    return Method(
        partial(afr.classify, lite=lite),
        afr.fit_base,
        lambda base, features, config: scale_features(features, base.scaling, config.scaling),
        reads_names=True,
    )


METHODS: dict[str, Method] = {
    "posterior": Method(
        lambda prior, episode, key, config: posterior.classify(prior, episode),
        lambda base, config: posterior.fit_prior(
            base.features,
            base.labels,
            base.names,
            classes=base.size,
            settings=posterior.Settings(**config.posterior),
        ),
        lambda prior, features, config: posterior.project(prior, features),
        reads_names=True,
    ),
    "afr": _afr(lite=False),
    "afr_lite": _afr(lite=True),
    "baseline": _trained_head(lambda config: mixing.unchanged),
    "mixup": _trained_head(lambda config: mixing.mixup),
    "cutmix": _trained_head(lambda config: mixing.cutmix),
    "cutout": _trained_head(lambda config: partial(mixing.cutout, share=config.cutout.share)),
    "protonet": _support_only(metric.protonet),
    "matchingnet": _support_only(metric.matchingnet),
    "meta_baseline": _support_only(metric.meta_baseline),
    "zn": _support_only(metric.zn),
    "simpleshot": Method(
        lambda mean, episode, key, config: metric.simpleshot(mean, episode),
        lambda base, config: base.features.mean(0),
    ),
    "tcpr": Method(
        lambda base, episode, key, config: metric.tcpr(base, episode, **config.tcpr),
        lambda base, config: metric.fit_tcpr(base.features),
    ),
    "lrdc": Method(
        lambda base, episode, key, config: lrdc.classify(base, episode, key, config.lrdc),
        lambda base, config: lrdc.fit_base(base, config.lrdc),
    ),
}
