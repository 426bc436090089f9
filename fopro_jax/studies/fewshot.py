"""Episodic evaluation of a few-shot method on a feature file."""

import dataclasses
import difflib
import logging
import math
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from fopro_jax.config import flatten, load_config, override
from fopro_jax.errors import FoproError, counted
from fopro_jax.fewshot.episodes import BaseClasses, mean_and_ci95, sample_episodes
from fopro_jax.fewshot.methods import METHODS
from fopro_jax.fewshot.runner import compile_episodes
from fopro_jax.formats.feature_files import FeatureSet
from fopro_jax.studies.fewshot_data import load_classes, name_vectors

logger = logging.getLogger(__name__)

_TIMED_SECONDS, _LONG_SECONDS = 3, 60
_MOST_DRAWS = 10**9  # Episodes times images in each: 4 GB of indices.
_CHOICES = {
    "method": tuple(METHODS),
    "names.use": ("auto", "always", "never"),
    "head.kind": ("cosine", "linear"),
}
# Every other number may also be zero.
_POSITIVE = (
    *("shots", "queries", "episodes", "head.scale", "scaling.power", "scaling.shrinkage"),
    *("posterior.ridge", "posterior.power", "posterior.shrinkage", "lrdc.power", "lrdc.neighbours"),
    *("afr.related", "afr.reduction", "afr.temperature", "afr.lite_stride"),
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FewShotResult:
    """Accuracies are fractions from 0 to 1.

    Attributes:
      accuracy: The mean over episodes.
      ci95: The half-width of its 95% interval.
      seconds: For reading, compiling and running.
      used_names: Whether class names guided the method.
      per_episode: The accuracy of each episode.
      config: Every setting used.
    """

    accuracy: float
    ci95: float
    seconds: float
    used_names: bool
    per_episode: np.ndarray = dataclasses.field(repr=False)
    config: ConfigDict = dataclasses.field(repr=False)

    def gain_over(self, other: "FewShotResult") -> tuple[float, float]:
        """The mean difference from another method on the same episodes, and its ci95."""
        for key in ("split", "ways", "shots", "queries", "episodes", "seed"):
            if self.config[key] != other.config[key]:
                raise FoproError(
                    f"These results differ in {key}, so their episodes are not paired."
                )
        return mean_and_ci95(self.per_episode - other.per_episode)


def evaluate_fewshot(
    features_path: str | Path, *, config: str | ConfigDict = "fewshot", **settings: Any
) -> FewShotResult:
    """Scores a method on episodes from a feature file. A seed gives every method the same ones.

    Args:
      features_path: An .npz file from `fopro extract`, or released features.
      config: A shipped config's name, a .py file, or a config.
      **settings: Config values, such as `method="afr"`, `shots=5` or `afr={"related": 2}`.
    """
    start = time.perf_counter()
    config = fewshot_config(config, **settings)
    method = METHODS[config.method]
    base, novel = load_classes(features_path, config)
    advice = f"{features_path} has no train split. Give --base-features FILE"
    fitted, novel_names = fit_base(base, novel, config, advice)
    rows = sample_episodes(
        novel.labels,
        ways=config.ways,
        images=config.shots + config.queries,
        episodes=config.episodes,
        seed=config.seed,
    )
    run = compile_episodes(method, fitted, novel.features, novel.labels, novel_names, rows, config)
    per_episode: list[float] = []
    with tqdm(
        total=len(rows), desc=config.method, unit="episode", leave=False, disable=None
    ) as bar:
        begun, is_told = time.perf_counter(), False
        for chunk in run():
            if np.isnan(chunk).any():
                raise FoproError(
                    f"{config.method} gave scores that are not finite on {features_path}. Check "
                    "the scale of the features and any settings that you changed."
                )
            per_episode.extend(chunk.tolist())
            bar.update(len(chunk))
            if not is_told and (spent := time.perf_counter() - begun) > _TIMED_SECONDS:
                is_told = True
                _tell_time(config.method, spent * (len(rows) / len(per_episode) - 1))
    accuracy, ci95 = mean_and_ci95(np.array(per_episode))
    return FewShotResult(
        accuracy=accuracy,
        ci95=ci95,
        seconds=time.perf_counter() - start,
        used_names=novel_names is not None,
        per_episode=np.array(per_episode),
        config=config,
    )


def fit_base(
    base: FeatureSet | None, novel: FeatureSet, config: ConfigDict, advice: str
) -> tuple[Any, np.ndarray | None]:
    """What the method learns before any episode, and the novel classes' name vectors."""
    method, base_names, novel_names = METHODS[config.method], None, None
    if (fit := method.fit) is None:
        return None, None
    if base is None:
        needless = ", ".join(name for name, other in METHODS.items() if other.fit is None)
        raise FoproError(
            f"{config.method} needs base classes. {advice}, or a method that needs none: "
            f"{needless}."
        )
    if method.reads_names:
        base_names, novel_names = name_vectors(base, novel, config.names)
    classes = len(base.class_names)
    compiled = jax.jit(lambda x, y, names: fit(BaseClasses(x, y, names, classes), config))
    return compiled(base.features, base.labels, base_names), novel_names


def _tell_time(method: str, seconds: float) -> None:
    is_long = seconds > _LONG_SECONDS
    left = counted(round(seconds / 60), "minute") if is_long else counted(round(seconds), "second")
    quicker = (
        " --method afr_lite is much quicker, and about as accurate." if method == "afr" else ""
    )
    logger.info("%s needs about %s more.%s", method, left, quicker * is_long)


def fewshot_config(config: str | ConfigDict = "fewshot", **settings: Any) -> ConfigDict:
    """A checked copy of a few-shot config, with `settings` applied."""
    config = load_config(config) if isinstance(config, str) else config
    if "ways" not in config or "head" not in config:
        raise FoproError("This is not a few-shot config. Start from the one called `fewshot`.")
    config = override(config, dict(flatten(settings)))
    for key, value in flatten(config.to_dict()):
        if key in _CHOICES and value not in _CHOICES[key]:
            close = difflib.get_close_matches(value.lower(), _CHOICES[key], n=1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise FoproError(f"No {key} {value!r}. {hint}Choose from: {', '.join(_CHOICES[key])}.")
        if isinstance(value, int | float):
            if key in _POSITIVE and not value > 0:
                raise FoproError(f"{key} must be above 0, not {value}.")
            if not 0 <= value < 2**32:
                raise FoproError(f"{key} must be from 0 to {2**32 - 1}, not {value}.")
    if config.ways < 2:
        raise FoproError(f"An episode needs at least 2 ways, not {config.ways}.")
    if math.prod((config.episodes, config.ways, config.shots + config.queries)) > _MOST_DRAWS:
        raise FoproError(
            f"These episodes would draw over {_MOST_DRAWS:,} images. Lower --episodes."
        )
    return config
