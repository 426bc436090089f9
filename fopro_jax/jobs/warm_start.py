"""The first weights of a run, from a finished or an imported one."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from fopro_jax.encoders.base import Variables
from fopro_jax.errors import FoproError
from fopro_jax.formats.files import read_json
from fopro_jax.formats.replacing_runs import locate
from fopro_jax.model.storage import load_model
from fopro_jax.training.checkpoints import latest_params
from fopro_jax.webly.state import Params

logger = logging.getLogger(__name__)

_PER_CLASS = ("classifier", "auxiliary")


class WarmStart(NamedTuple):
    encoder: Variables
    heads: Params

    def fingerprint(self) -> str:
        """Names the encoder's weights, for the feature cache."""
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.encoder):
            digest.update(np.ascontiguousarray(leaf).data)
        return f"run-{digest.hexdigest()[:20]}"


def load_warm_start(config: ConfigDict, class_names: tuple[str, ...]) -> WarmStart | None:
    """The encoder of the run `config.warm_start`, and its heads if the method is the same.

    Heads with a row for each class also need the same classes.
    """
    if not config.warm_start:
        return None
    run = Path(config.warm_start).expanduser()
    if run.is_file():
        raise FoproError(
            f"warm_start takes a run folder, and {run} is a file. Make one with `fopro "
            "import-torch`, or take only its encoder with --config.encoder.weights."
        )
    model = load_model(run)
    encoder = next((one for one in model.encoders[::-1] if one.name == config.encoder.name), None)
    if encoder is None:
        name = model.encoders[-1].name
        raise FoproError(
            f"{run} holds a {name}, and this config trains a {config.encoder.name}. "
            f"Pass --config.encoder.name={name}."
        )
    stored = read_json(path) if (path := locate(run, "config.json")).exists() else {}
    is_same_method = stored.get("method") == config.method
    heads = {
        name: part
        for name, part in (
            latest_params(locate(run, "checkpoints")) if is_same_method else {}
        ).items()
        if not name.endswith("encoder")
        and (model.class_names == class_names or not name.endswith(_PER_CLASS))
    }
    return WarmStart(encoder.variables, heads)
