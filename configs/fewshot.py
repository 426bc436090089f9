"""Few-shot evaluation on episodes from a feature file.

fopro fewshot --features FILE

What the AFR paper leaves open was chosen on validation classes; see docs/papers/few-shot.md.

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict

from fopro_jax.fewshot import posterior


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.method = "posterior"
    config.split = "test"
    config.ways = 5
    config.shots = 1
    config.queries = 15  # Per class.
    config.episodes = 600
    config.seed = 0
    config.base_features = ""  # Base classes from another file than the novel ones.
    config.chunk = 0  # Episodes at once on each device. 0 takes as many as fit.

    config.names = ConfigDict()
    config.names.use = "auto"  # always, never, or auto: unless they look like ids.
    config.names.map = ""  # A file from ids such as n01532829 to names.
    config.names.base_map = ""  # The same for the base classes, if their ids need another.
    config.names.recompute = False  # Embed the names even if the file holds vectors for them.
    config.names.weights = "pretrained"  # Of SigLIP 2; or hf:owner/repo, or a safetensors file.
    config.names.word_vectors = ""  # A word2vec or GloVe file, in place of SigLIP 2.

    config.posterior = ConfigDict(posterior.Settings()._asdict())

    # The feature scaling and the classifier of afr, afr_lite, baseline, mixup, cutmix and cutout.
    config.scaling = ConfigDict()
    config.scaling.power = 1.0
    config.scaling.centring = 0.9  # The share of the base mean to subtract.
    config.scaling.within = 0.5  # Divide by this power of the covariance within base classes.
    config.scaling.between = 0.25  # Multiply by this power of the covariance between them.
    config.scaling.shrinkage = 0.3  # Mean variances added to the diagonal of both.
    config.scaling.rms = 1.5  # Of each feature vector. 0 keeps its length.

    config.head = ConfigDict()
    config.head.kind = "cosine"  # Or linear.
    config.head.scale = 1.0  # Of the cosine.
    config.head.steps = 1000
    config.head.learning_rate = 1e-3
    config.head.weight_decay = 1e-4

    config.afr = ConfigDict()
    config.afr.related = 3  # Base classes per novel class.
    config.afr.instance_attention = True
    config.afr.channel_attention = True
    config.afr.reduction = 16  # FC1 has d / reduction outputs.
    config.afr.contrastive_weight = 5.0
    config.afr.temperature = 0.5
    config.afr.mse_weight = 20.0
    config.afr.train_on_shots = True  # False trains the head on the prototypes alone.
    config.afr.lite_stride = 4  # afr_lite takes this many times fewer, longer steps.

    config.cutout = ConfigDict({"share": 0.25})  # Of the channels to zero.
    config.tcpr = ConfigDict({"neighbour_share": 0.3, "power": 0.5})

    config.lrdc = ConfigDict()
    config.lrdc.power = 0.5
    config.lrdc.neighbours = 2
    config.lrdc.spread = 0.21
    config.lrdc.samples = 750  # Per class.
    config.lrdc.steps = 50
    config.lrdc.learning_rate = 0.01

    # A table: each row is (label, ((key, value), ...)), run at each number of shots.
    config.study = ConfigDict()
    config.study.rows = ()
    config.study.shots = ()
    config.study.row_title = ""
    config.study.plot = ""
    return config
