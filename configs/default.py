"""The default recipe on frozen SigLIP 2 and DINOv2. docs/reference/configs.md lists the keys.

fopro train --web web --real real --test test --workdir run

Measured results are in docs/measurements.md.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.preset = "default"  # The shipped config that this one starts from.
    config.seed = 0
    config.shot_seed = 0  # 0 takes the first shots by name; any other value draws them.
    config.method = "recipe"  # Or fopro_paper, or a baseline: a published method, on its own.
    config.warm_start = ""  # A finished or imported run to take the first weights from.
    config.image_size = 224
    config.batch_size = 128
    config.shot_share = 0.25
    config.epochs = (5.0, 5.0, 5.0, 15.0)  # FoPro's four stages. Baselines train for their sum.
    config.min_epoch_steps = 20
    config.epoch_share = 1.0  # Each epoch repeats a new draw of this share of each web class.
    config.find_copies = True  # Reads every image once before the first step.

    config.parallel = "jit"
    config.precision = "auto"
    config.checkpoint_seconds = 60.0
    config.log_steps = 20

    # The frozen encoders, each as NAME or NAME=WEIGHTS. `encoder` is the one described below.
    config.encoders = ("siglip2_base", "encoder")
    config.encoder = encoder = ConfigDict()
    encoder.name = "dinov2_small"
    encoder.weights = "pretrained"
    encoder.trained_share = 0.0  # Above 0, a copy of it trains, and stands beside the others.
    encoder.remat = False
    encoder.group_size = 32  # Images that share batch-norm statistics.

    config.views = views = ConfigDict()
    views.crop_fraction = 1.0
    views.test = ("centre", "close")
    views.quick = True  # The default recipe encodes web files in less detail, to save time.
    # With frozen blocks, a web image is seen in one view and a shot in each of these.
    views.shots = ("centre", "close")
    views.feature_dropout = 0.1
    # When every block trains, views are drawn anew in each step.
    views.flip = True
    views.weak = ConfigDict({"min_area": 0.5, "ops": ()})
    views.strong = ConfigDict({"min_area": 0.3, "ops": ("jitter", "grey", "blur")})

    config.optimizer = optimizer = ConfigDict()
    optimizer.name = "adam"
    optimizer.learning_rate = 1e-3
    optimizer.encoder_rate_scale = 0.1
    optimizer.weight_decay = 1e-4
    optimizer.warmup_epochs = 1.0
    optimizer.frozen_epochs = 0.0  # The encoder stands still while the new heads settle.
    optimizer.drop_epochs = ()  # Divide the rate by 10 at each, in place of a cosine.
    optimizer.layer_decay = 1.0  # Each block's rate, over that of the block after it.
    optimizer.clip_norm = 0.0  # Of the gradient. 0 does not clip.

    config.fopro = fopro = ConfigDict()
    fopro.embedding_width = 128
    fopro.hidden_width = 512  # 0 makes the projector and reconstructor one layer each.
    fopro.queue_length = 1024
    fopro.encoder_momentum = 0.99  # Eq 1
    fopro.prototype_momentum = 0.999  # Eq 13
    fopro.margin = 0.5  # Eq 5's delta
    fopro.temperature = 0.1  # Eq 6's tau, and each prototype's at first
    fopro.alpha = 10.0  # Eq 7
    fopro.sigma = 0.2  # Eq 8, per class
    fopro.beta = 0.5  # Eq 10
    fopro.gamma = 0.6  # Eq 11
    fopro.relation = "learned"
    fopro.relation_rate = 1e-3
    fopro.web_anchors = 16  # Web images that start the prototype of a class with no shots.

    # Where FoPro adapts an encoder for the recipe. configs/finetune.py has the rest.
    config.adapt = adapt = ConfigDict()
    adapt.image_size = 112  # Of the crops that it trains on. It then encodes at `image_size`.
    adapt.frozen_prior = 0.5  # The frozen encoders' share in a label. The folder has the rest.
    adapt.correction = 1.0  # The power of the network's opinion in a label. 0 keeps the prior.
    adapt.warm_up = 0.33  # The share of the steps over which that power rises.
    adapt.smoothing = 0.1
    adapt.junk_weight = 0.3
    adapt.contrast = 0.0  # The weight of Eq 5 and 6.
    adapt.hold_out_until = 0.6  # The share of the steps before the held-out images join.

    # Where that encoder is to be the whole model. configs/mobile.py has the rest.
    config.student = student = ConfigDict()
    student.alone = False
    student.teacher = ""  # A run whose fine-tuned encoder joins the frozen ones in teaching it.
    student.damping = 0.2  # Scales its rate where the teacher's features part the folders clearly.
    student.feature_weight = 2.0  # Of the distance to the teacher's features, in the loss.

    config.recipe = ConfigDict({"read_names": True})

    # A `warm_up` is the share of training before the method's own rule takes full effect.
    config.baselines = baselines = ConfigDict()
    baselines.shot_quota = False  # True gives them `shot_share` too. In the paper they have none.
    baselines.mopro = ConfigDict({"warm_up": 0.12, "threshold": 0.8})
    baselines.scc = ConfigDict({"warm_up": 0.5, "mixup": 0.2})
    baselines.decoupling = ConfigDict({"warm_up": 0.3})
    baselines.coteaching = ConfigDict({"warm_up": 0.3, "drop_rate": 0.3})
    baselines.peer_learning = ConfigDict({"warm_up": 0.3, "drop_rate": 0.35})
    baselines.mentornet = ConfigDict({"warm_up": 0.18, "percentile": 0.7})
    baselines.curriculumnet = ConfigDict({"warm_up": 0.25, "percentile": 0.6})
    baselines.cleannet = ConfigDict({"warm_up": 0.5, "references": 32, "steps": 200})
    return config
