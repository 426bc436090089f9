"""The training methods by the name that `--config.method` takes."""

from fopro_jax.webly.baselines.vanilla import Vanilla
from fopro_jax.webly.fopro import FoPro
from fopro_jax.webly.method import Method

METHODS: dict[str, type[Method]] = {
    "fopro": FoPro,
    "fopro_paper": FoPro,
    "vanilla": Vanilla,
}
