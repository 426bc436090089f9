"""The demo: FoPro and plain training, with the same network, images and number of steps."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fopro_jax.config import override
from fopro_jax.jobs.settings import complete
from fopro_jax.jobs.train import train
from fopro_jax.jobs.used_keys import without_unused
from fopro_jax.studies.samples import write_sample
from fopro_jax.studies.truth import score_cleaning

SHOTS = 4


def run_demo(
    run: Path, config: ConfigDict, overwrite: bool, corrections: str | None = None
) -> dict[str, dict[str, Any]]:
    """Trains FoPro in `run` and plain training in `run`/plain, on images in `run`/digits."""
    data = run / "digits"
    if not data.exists():
        write_sample(data, "digits")
    plain = without_unused(override(complete(config), {"method": "vanilla"}))
    contenders = {
        "Plain training": (run / "plain", plain, None),
        "FoPro": (run, config, corrections),
    }
    sets = (data / "web", data / "real", data / "test")
    return {
        name: train(
            *sets,
            shots=SHOTS,
            workdir=workdir,
            config=settings,
            corrections=file,
            overwrite=overwrite,
        )
        | score_cleaning(workdir / "labels.csv", data / "truth.csv")
        for name, (workdir, settings, file) in contenders.items()
    }
