"""What the tables and the figure of the AFR paper share."""

from typing import Any

from ml_collections import ConfigDict

from fopro_jax.configs import fewshot

CROSS_ENTROPY_ONLY = {"contrastive_weight": 0.0, "mse_weight": 0.0}


def study(
    rows: dict[str, dict[str, Any]], split: str, shots: tuple[int, ...] = (1, 5)
) -> ConfigDict:
    """`rows` gives each row's settings. Gains are measured from the first row."""
    config = fewshot.get_config()
    config.split = split
    config.study.shots = shots
    config.study.rows = tuple((label, tuple(settings.items())) for label, settings in rows.items())
    return config


def methods(*names: str) -> dict[str, dict[str, Any]]:
    return {name: {"method": name} for name in names}


def afr(**settings: Any) -> dict[str, Any]:
    return {"method": "afr"} | {f"afr.{key}": value for key, value in settings.items()}
