"""Classifiers for real photos, from class names, noisy web folders and a few trusted photos.

    import fopro_jax as fopro

    fopro.train("web", "real", "test", workdir="run")
    print(fopro.load("run").predict("photo.jpg")[0].label)

Each name is imported when it is first used, so that `fopro --help` need not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fopro_jax.app.serving import open_review as open_review
    from fopro_jax.config import load_config as load_config
    from fopro_jax.errors import FoproError as FoproError
    from fopro_jax.jobs.comparing import compare as compare
    from fopro_jax.jobs.export_cleaned import export_cleaned as export_cleaned
    from fopro_jax.jobs.extract import extract_features as extract_features
    from fopro_jax.jobs.train import clean as clean
    from fopro_jax.jobs.train import train as train
    from fopro_jax.model.classifier import Classifier as Classifier
    from fopro_jax.model.classifier import Prediction as Prediction
    from fopro_jax.model.classifier import load as load
    from fopro_jax.studies.fewshot import evaluate_fewshot as evaluate_fewshot
    from fopro_jax.studies.fewshot_use import classify_fewshot as classify_fewshot
    from fopro_jax.studies.samples import write_sample as write_sample

__version__ = "0.3.0"

_MODULES = {
    "Classifier": "model.classifier",
    "FoproError": "errors",
    "Prediction": "model.classifier",
    "classify_fewshot": "studies.fewshot_use",
    "clean": "jobs.train",
    "compare": "jobs.comparing",
    "evaluate_fewshot": "studies.fewshot",
    "export_cleaned": "jobs.export_cleaned",
    "extract_features": "jobs.extract",
    "load": "model.classifier",
    "load_config": "config",
    "open_review": "app.serving",
    "train": "jobs.train",
    "write_sample": "studies.samples",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
