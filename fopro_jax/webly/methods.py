"""The training methods by the name that `--config.method` takes; but for `recipe`."""

from fopro_jax.webly.baselines.cleannet import CleanNet
from fopro_jax.webly.baselines.coteaching import CoTeaching
from fopro_jax.webly.baselines.curriculumnet import CurriculumNet
from fopro_jax.webly.baselines.decoupling import Decoupling
from fopro_jax.webly.baselines.mentornet import MentorNet
from fopro_jax.webly.baselines.mopro import MoPro
from fopro_jax.webly.baselines.peer_learning import PeerLearning
from fopro_jax.webly.baselines.scc import SCC
from fopro_jax.webly.baselines.vanilla import Vanilla
from fopro_jax.webly.fopro import FoPro
from fopro_jax.webly.meta_baseline import MetaBaseline
from fopro_jax.webly.method import Method

METHODS: dict[str, type[Method]] = {
    "fopro_paper": FoPro,
    "vanilla": Vanilla,
    "mopro": MoPro,
    "scc": SCC,
    "decoupling": Decoupling,
    "coteaching": CoTeaching,
    "peer_learning": PeerLearning,
    "mentornet": MentorNet,
    "curriculumnet": CurriculumNet,
    "cleannet": CleanNet,
    "meta_baseline": MetaBaseline,
}
