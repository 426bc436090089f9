"""The rows for the steps of `finetune` and `mobile`, with random weights and no augmentation."""

import importlib.util
import math
import re
from functools import partial

import jax
import numpy as np
import optax
import torch
import torch.nn.functional as F

from benchmarks import torch_finetune
from benchmarks.timing import random_models, step_jax, step_torch
from benchmarks.timing.race import Contender, race
from benchmarks.timing.steps import report
from fopro_jax.cache import cache_compilations
from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.registry import from_torch
from fopro_jax.jobs.plan import create_backbone
from fopro_jax.training.devices import Devices
from fopro_jax.training.loop import start_optimizer
from fopro_jax.webly.adaptation import Adaptation, Prior
from fopro_jax.webly.distillation import Distillation

_CLASSES, _TAUGHT = 16, 128
_PLAIN = {"views.weak.ops": (), "adapt.warm_up": 0.0, "optimizer.warmup_epochs": 0.0}


def compare(preset, turns):
    config = load_config(preset, _PLAIN | {"min_epoch_steps": 10**6})
    if config.student.alone and not importlib.util.find_spec("timm"):
        print("\nmobile's step is left out, as its peer needs timm.")
        return
    builders = {
        "fopro_jax": partial(_ours, config),
        "PyTorch eager": partial(_torch, config, compiled=False),
        "PyTorch compiled": partial(_torch, config, compiled=True),
    }
    timings = race(builders, turns, build_together=step_torch.ON_GPU)
    report(f"{preset}'s step: batch {config.batch_size}.", timings, tolerance=0.01)


def _draw(config):
    """The same in every process: a network, its heads, a batch, and the teacher's word on it."""
    torch.manual_seed(0)
    if config.student.alone:
        import timm

        model, width = timm.create_model("mobilenetv3_large_100", num_classes=0), 1280
    else:
        model, width = random_models.dinov2_network(), 1152
    size, count = config.adapt.image_size, config.batch_size
    heads = {"vectors": torch.randn(_CLASSES, width), "projection": torch.randn(width, _TAUGHT)}
    pixels = torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
    prior = 0.9 * torch.randn(count, _CLASSES).softmax(1)
    return model.eval(), heads, pixels, prior, F.normalize(torch.randn(count, _TAUGHT))


def _ours(config):
    cache_compilations()
    model, *arrays = _draw(config)
    weights, heads, pixels, shares, taught = jax.tree.map(
        np.asarray, (dict(model.state_dict()), *arrays)
    )
    labels, nobody = shares.argmax(1), np.zeros(len(pixels), bool)
    prior = Prior(np.tile(np.arange(_CLASSES, dtype=np.int32), (len(pixels), 1)), shares, taught)
    method = (Distillation if config.student.alone else Adaptation)(
        config, create_backbone(config), Roster.create(labels, labels[:0], _CLASSES), prior, nobody
    )
    state = method.init(jax.random.key(0), from_torch(config.encoder.name, weights))
    state = state.replace(
        step=np.int32(1),
        params=state.params | {"classifier": {x: heads[x] for x in state.params["classifier"]}},
        memory=state.memory.replace(
            prior=prior, prototypes=optax.projections.projection_l2_sphere(heads["vectors"])
        ),
    )
    devices, (stage,) = Devices(devices=jax.devices()[:1]), method.stages()
    batches = [devices.split(step_jax.to_batch(pixels, None, labels, nobody))]
    return step_jax.stepping(devices, stage, start_optimizer(stage, state), batches)


def _torch(config, compiled):
    step_torch.use_jax_defaults()
    model, heads, *batch = _draw(config)
    model.to(step_torch.DEVICE, memory_format=torch.channels_last)
    pixels, prior, taught = (x.to(step_torch.DEVICE) for x in batch)
    vectors, projection = (x.to(step_torch.DEVICE).requires_grad_() for x in heads.values())
    prototypes = vectors.detach() / vectors.detach().norm()
    fopro, adapt, is_student = config.fopro, config.adapt, config.student.alone
    trained = [vectors, *[projection] * is_student, *_trained(model, config)]
    optimizer = torch.optim.Adam(trained, 1e-5, fused=True)
    averages = [x.detach().clone() for x in trained]

    def loss_of():
        embeddings = F.normalize(torch_finetune.features(model, pixels))
        ratios = _CLASSES * (embeddings.detach() @ prototypes.T / fopro.temperature).softmax(1)
        joint = prior * ratios
        beliefs = joint / (1 + (joint - prior).sum(1, keepdim=True))
        total = beliefs.sum(1, keepdim=True)
        even = (adapt.smoothing * total + adapt.junk_weight * (1 - total)) / _CLASSES
        logits = embeddings @ F.normalize(vectors).T / fopro.temperature
        loss = F.cross_entropy(logits, (1 - adapt.smoothing) * beliefs + even)
        if is_student:
            cosines = F.cosine_similarity(embeddings @ projection, taught)
            loss = loss + config.student.feature_weight * (1 - cosines).mean()
        return loss, beliefs, embeddings.detach()

    loss_of = torch.compile(loss_of) if compiled else loss_of

    def run(count):
        for _ in range(count):
            optimizer.zero_grad()
            loss, beliefs, keys = loss_of()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, config.optimizer.clip_norm, foreach=True)
            optimizer.step()
            with torch.no_grad():
                counts = beliefs.sum(0)[:, None]
                kept = fopro.prototype_momentum**counts
                prototypes[:] = F.normalize(prototypes.lerp(beliefs.T @ keys / counts, 1 - kept))
                if fopro.encoder_momentum:
                    torch._foreach_lerp_(averages, trained, 1 - fopro.encoder_momentum)
        return loss.item()

    return Contender(run, torch.cuda.max_memory_allocated if step_torch.ON_GPU else None)


def _trained(model, config):
    """The parameters that train on our side. The others get no gradient."""
    if config.student.alone:
        units = [unit for stage in model.blocks for unit in stage]
        blocks, last = [model.conv_stem, *units, model.conv_head], []
    else:
        blocks, last = [model.embeddings, *model.encoder.layer], [model.layernorm]
    count = math.ceil(config.encoder.trained_share * len(blocks))
    model.requires_grad_(False)
    every = (x for block in blocks[-count:] + last for x in block.named_parameters())
    return [x.requires_grad_() for name, x in every if not re.search(r"conv_dw|\bbn\d", name)]
