import argparse
import shutil

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from fopro_jax.encoders import registry
from fopro_jax.errors import FoproError


def conv4_state(seed=0, prefix=""):
    rng = np.random.default_rng(seed)
    state = {}
    for i in range(4):
        state[f"{prefix}{i}.0.weight"] = rng.random((64, 64 if i else 3, 3, 3), np.float32)
        for leaf in ("0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var"):
            state[f"{prefix}{i}.{leaf}"] = rng.random(64, np.float32)
        state[f"{prefix}{i}.1.num_batches_tracked"] = np.array(7)
    return state


def load(weights):
    return registry.load_variables("conv4", str(weights), image_size=84)


def assert_is_conv4_state(variables):
    jax.tree.map(
        np.testing.assert_array_equal, variables, registry.from_torch("conv4", conv4_state())
    )


@pytest.mark.parametrize(
    "checkpoint",
    [
        conv4_state(),
        {"state_dict": conv4_state(0, "module."), "epoch": 3, "args": argparse.Namespace(lr=1)},
        {"params": {**conv4_state(0, "encoder.encoder."), "fc.weight": np.ones((5, 64))}},
        {"model": "convnet4", "model_sd": conv4_state(0, "encoder.")},
        {"state": conv4_state(1, "module.encoder_k.") | conv4_state(0, "module.encoder_q.")},
        {"model_ema": conv4_state(1), "model": conv4_state()},
    ],
)
def test_wrappers_and_prefixes_are_found(need, tmp_path, checkpoint):
    torch = need("torch")
    tensors = jax.tree.map(
        lambda a: torch.tensor(a) if isinstance(a, np.ndarray) else a, checkpoint
    )
    torch.save(tensors, tmp_path / "checkpoint.pth.tar")
    assert_is_conv4_state(load(tmp_path / "checkpoint.pth.tar"))


def test_bfloat16_weights_become_float32(tmp_path):
    state = {key: array.astype(ml_dtypes.bfloat16) for key, array in conv4_state().items()}
    save_file(state, tmp_path / "w.safetensors")
    bias = load(tmp_path / "w.safetensors")["params"]["block_03"]["bn"]["bias"]
    np.testing.assert_array_equal(bias, state["3.1.bias"].astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.1.running_var": None}, r"lacks 1 of the 24 arrays of conv4: '2.1.running_var'"),
        ({"1.0.weight": np.ones((32, 64, 3, 3))}, r"1.0.weight has shape \[32, 64, 3, 3\].*\[64, "),
        ({"3.0.bias": np.full(64, np.nan)}, "3.0.bias holds NaN"),
        ({"3.4.weight": np.ones(2)}, "layers that conv4 does not: '3.4.weight'"),
        (conv4_state(1, "teacher."), "several encoders.*teacher"),
    ],
)
def test_weights_that_do_not_fit_are_named(tmp_path, change, message):
    state = {key: array for key, array in (conv4_state() | change).items() if array is not None}
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(FoproError, match=message):
        load(tmp_path / "w.safetensors")


@pytest.mark.parametrize("filename", ["w.safetensors", "w.pth"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>Not found</title>", "Download or save it again"),
        (b"", "is empty"),
    ],
)
def test_files_that_hold_no_weights(tmp_path, filename, content, message):
    (tmp_path / filename).write_bytes(content)
    with pytest.raises(FoproError, match=message):
        load(tmp_path / filename)


@pytest.mark.parametrize(
    ("name", "weights", "size", "message"),
    [
        ("resnet", "random", 32, "no encoder 'resnet'.*resnet18"),
        ("conv4", "pretrained", 84, "no pretrained weights"),
        ("conv4", "pretraind", 84, "'pretraind' are not a file"),
        ("conv4", "hf:not/a/name", 84, "hf:owner/repo"),
        ("conv4", "random", 8, "16 or more"),
        ("dinov2_small", "random", 100, "98 or 112"),
    ],
)
def test_wrong_settings(name, weights, size, message):
    with pytest.raises(FoproError, match=message):
        registry.load_variables(name, weights, image_size=size)


@pytest.mark.parametrize(
    ("name", "size", "nearest"),
    [
        ("siglip2_base", 224, 224),
        ("siglip2_base", 98, 96),
        ("siglip2_base", 56, 64),
        ("siglip2_base", 1, 16),
        ("dinov2_small", 64, 70),
        ("conv4", 8, 16),
        ("resnet18", 33, 33),
    ],
)
def test_nearest_image_size(name, size, nearest):
    assert registry.nearest_image_size(name, size) == nearest


def test_weights_come_from_a_named_repository(tmp_path, monkeypatch):
    save_file(conv4_state(), tmp_path / "model.safetensors")
    folders = {"someone/net": tmp_path}
    monkeypatch.setattr(
        "fopro_jax.encoders.weights.hub_file", lambda repo, name: folders[repo] / name
    )
    assert_is_conv4_state(load("hf:someone/net"))


def test_fingerprints_follow_content(tmp_path):
    def fingerprint(weights, seed=0):
        return registry.weights_fingerprint("conv4", str(weights), seed)

    path = tmp_path / "a.safetensors"
    save_file(conv4_state(), path)
    first = fingerprint(path)
    assert fingerprint(shutil.copy(path, tmp_path / "b.safetensors"), seed=1) == first
    save_file(conv4_state(1), path)
    assert len({first, fingerprint(path), fingerprint("random"), fingerprint("random", 1)}) == 4


def test_random_weights_follow_the_seed():
    first, again, other = (
        registry.load_variables("convnet", "random", image_size=size, seed=seed)["params"]
        for size, seed in [(16, 0), (32, 0), (16, 1)]
    )
    jax.tree.map(np.testing.assert_array_equal, first, again)
    assert not np.allclose(first["block_01"]["conv"]["kernel"], other["block_01"]["conv"]["kernel"])
