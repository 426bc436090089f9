"""The PyTorch peer of benchmarks/speed.py computes our numbers."""

import jax
import numpy as np
import pytest

from fopro_jax.encoders.registry import ENCODERS, EncoderSpec, create_encoder, from_torch
from fopro_jax.encoders.resnet import ResNet
from fopro_jax.training.devices import Devices, on_host
from fopro_jax.training.loop import start_optimizer

CLASSES = 3
SMALL = {
    "encoder.name": "resnet4",
    "image_size": 8,
    "fopro.embedding_width": 8,
    "fopro.queue_length": 40,
    "fopro.encoder_momentum": 0.9,
    "fopro.prototype_momentum": 0.8,
    "fopro.gamma": 0.55,
}


def numbers(model):
    return {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}


def assert_close(ours, theirs, tolerance):
    def check(path, a, b):
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b), path

    jax.tree_util.tree_map_with_path(check, ours, theirs)


@pytest.mark.parametrize(("trained_share", "hidden_width"), [(1, 16), (0, 0)])
def test_three_steps_agree(need, monkeypatch, trained_share, hidden_width):
    torch = need("torch")
    from benchmarks import torch_encoders, torch_fopro
    from benchmarks.timing import step_jax
    from benchmarks.timing.steps import configure, draw_batch

    monkeypatch.setitem(ENCODERS, "resnet4", EncoderSpec(ResNet(depths=(1,), bottleneck=False)))
    theirs = lambda: torch_encoders.resnet((1,), bottleneck=False), 64
    monkeypatch.setitem(torch_encoders.ENCODERS, "resnet4", theirs)
    changes = {"encoder.trained_share": trained_share, "fopro.hidden_width": hidden_width}
    config = configure("webvision1k", 24, SMALL | changes)
    torch.manual_seed(0)
    model = torch_fopro.FoPro(config, CLASSES)
    their_step = torch_fopro.create_step(model, config.optimizer)
    devices, stage = Devices(devices=jax.devices()[:1]), step_jax.last_stage(config, CLASSES)
    before = on_host(step_jax.to_state(config, numbers(model)))
    state = devices.replicate(jax.jit(start_optimizer, static_argnums=0)(stage, before))
    our_step, corrections = devices.compile_step(stage), []

    for seed in range(3):
        batch = draw_batch(config, CLASSES, seed)
        losses = their_step(*map(torch.tensor, batch))
        ours = devices.split(step_jax.to_batch(*batch))
        state, metrics = our_step(state, ours, jax.random.PRNGKey(0))
        for name, loss in losses.items():
            assert float(metrics[name]) == pytest.approx(loss.item(), rel=1e-3), name
        corrections.append([metrics["dropped"], metrics["relabelled"]])

    ours, theirs = on_host((state, step_jax.to_state(config, numbers(model))))
    assert_close((ours.memory, ours.batch_stats), (theirs.memory, theirs.batch_stats), 1e-3)
    # Adam turns the rounding in a gradient near zero into a whole step.
    moves = (jax.tree.map(np.subtract, after.params, before.params) for after in (ours, theirs))
    assert_close(*moves, 0.05)
    assert np.any(corrections, axis=0).all()


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "bcnn"])
def test_the_encoders_agree(need, name):
    torch = need("torch")
    from benchmarks import torch_encoders

    torch.manual_seed(0)
    model, images = torch_encoders.ENCODERS[name][0]().eval(), torch.randn(2, 16, 16, 3)
    ours = jax.jit(create_encoder(name).apply)(from_torch(name, numbers(model)), images.numpy())
    assert_close(np.asarray(ours), model(images.permute(0, 3, 1, 2)).detach().numpy(), 1e-3)
