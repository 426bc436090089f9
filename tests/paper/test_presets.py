import functools
import json

import flax.linen as nn
import jax
import numpy as np
import pytest

from benchmarks.preset_memory import PRESETS, trace_step
from fopro_jax.cli.main import main
from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.encoders.base import Block, Encoder
from fopro_jax.encoders.layers import pooled
from fopro_jax.errors import FoproError
from fopro_jax.jobs.settings import plan_run, shot_count
from fopro_jax.studies.fopro_study import BASELINES, PAPER_SHOTS
from fopro_jax.training.devices import Devices
from fopro_jax.webly.backbone import Backbone
from fopro_jax.webly.methods import METHODS
from fopro_jax.webly.optimizers import create_optimizer, rate_schedule


@pytest.mark.parametrize(
    "preset", ["web_bird:1", "web_aircraft:2", "web_car:0", "webvision1k:0", "google500:1"]
)
def test_shrunk_preset_runs_all_four_stages_on_its_own_format(preset_run, preset):
    metrics = json.loads((preset_run(preset) / "metrics.json").read_text())
    stages = [window["stage"] for window in metrics["history"]]
    assert stages == ["preparation", "incubation", "illumination", "verification"]
    assert metrics["shots"] == 6 * int(preset[-1])
    assert (metrics["web_images"], metrics["verdicts"]["unreadable"]) == (31, 1)
    assert metrics["test_images"] == 18
    assert "test_top5_accuracy" not in metrics  # Five guesses among six classes say nothing.


@pytest.mark.parametrize("name", PRESETS)
def test_full_size_step_lowers_for_tpu_and_cuda(name):
    config = load_config(
        f"{name}:16", {"precision": "bfloat16", "encoder.remat": name in ("web_car", "google500")}
    )
    traced = trace_step(config, PRESETS[name][0], Devices())
    text = traced.lower(lowering_platforms=("tpu", "cuda")).as_text()
    size, per_device = config.image_size, config.batch_size // jax.device_count()
    assert f"tensor<{per_device}x{size}x{size}x3xbf16>" in text
    assert "all_reduce" in text and "callback" not in text
    assert ("prevent_cse" in str(traced.jaxpr)) == config.encoder.remat


class TwoLayers(Encoder):
    @nn.nowrap
    def blocks(self):
        return pooled([Block(lambda x, groups: nn.tanh(nn.Dense(3)(x)))] * 2)


def test_remat_without_batch_norm_accumulates_the_same_gradient():
    images = np.random.default_rng(0).standard_normal((10, 2, 2, 3), np.float32)
    params = jax.jit(TwoLayers().init)(jax.random.key(0), images)["params"]

    def gradient(remat):
        encoder = TwoLayers(remat=remat)
        backbone = Backbone(encoder=encoder, start=0, width=3, batch_size=10, group_size=10)
        return jax.jit(jax.grad(lambda p: backbone.train(p, {}, images, None)[0].var()))

    assert "while" in gradient(True).lower(params).as_text()
    plain, accumulated = (gradient(remat)(params) for remat in (False, True))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-6), plain, accumulated)


@pytest.mark.parametrize("name", PRESETS)
def test_k_follows_the_colon(name):
    for k in PAPER_SHOTS:
        plan_run(config := load_config(f"{name}:{k}"))
        assert shot_count(config, None) == shot_count(config, k) == k
    assert shot_count(load_config(name), 3) == 3
    with pytest.raises(FoproError, match="Give K only once"):
        shot_count(config, 3)
    with pytest.raises(FoproError, match="takes K after its colon"):
        load_config(f"{name}:-1")


def test_webvision_never_starts_from_imagenet_weights(webvision, tmp_path, capsys):
    assert main(["train", "--config=webvision1k:1", *webvision, f"--workdir={tmp_path}"]) == 2
    assert "'MoPro_V1_epoch90.tar' are not a file" in capsys.readouterr().err
    for method in BASELINES:
        plan_run(config := load_config(f"webvision_baseline:{method}"))
        assert (config.method, config.encoder.weights) == (method, "random")


def test_shots_under_the_test_sets_root_stop_the_run(shrunk, tmp_path, capsys):
    arguments = shrunk("webvision1k:2")
    (test_root,) = (one.partition("=")[2] for one in arguments if one.startswith("--test-root"))
    assert main(["train", *arguments, f"--real-root={test_root}", f"--workdir={tmp_path}"]) == 2
    message = capsys.readouterr().err
    assert "real_tf.txt" in message and "root" in message


@pytest.mark.parametrize(("name", "repeats"), [("webvision1k", 4), ("webvision_baseline", 1)])
def test_a_webvision_epoch_has_its_full_length_on_a_share_of_the_images(name, repeats):
    config = load_config(name, {"batch_size": 8})
    method = METHODS[config.method](config, None, Roster.create(np.arange(160) % 2, np.zeros(0), 2))
    rows = np.concatenate([*map(method.sampler.rows, range(method.epoch_steps))])
    assert np.unique(rows, return_counts=True)[1].tolist() == [repeats] * (160 // repeats)


def test_fine_grained_encoder_stands_still_through_the_warm_up():
    optimizer = create_optimizer(load_config("web_bird").optimizer, epoch_steps=2, total_steps=400)
    ones = {"encoder": np.ones(1, "f4"), "classifier": np.ones(1, "f4")}

    def step(state, _):
        updates, state = optimizer.update(ones, state, ones)
        return state, updates

    _, moves = jax.lax.scan(step, optimizer.init(ones), length=400)
    encoder, head = (-np.ravel(moves[name]) / 1e-4 for name in ones)
    expected = np.append(np.arange(1, 11) / 10, (1 + np.cos(np.pi * np.arange(390) / 390)) / 2)
    np.testing.assert_allclose(head, expected, atol=1e-3)
    np.testing.assert_allclose(encoder, expected * (np.arange(400) >= 10), atol=1e-3)


def test_mopro_divides_its_rate_by_ten_at_epochs_40_and_80():
    schedule = rate_schedule(load_config("webvision_baseline:mopro").optimizer, 10, 900)
    rates = jax.jit(jax.vmap(schedule))(np.array([0, 399, 400, 799, 800]))
    np.testing.assert_allclose(rates, [0.1, 0.1, 0.01, 0.01, 0.001], rtol=1e-5)
