"""Each program against the CPU's float32. Without an accelerator, each lowers for CUDA and TPU."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fopro_jax.config import load_config
from fopro_jax.encoders.base import BatchGroups, select_blocks
from fopro_jax.encoders.mixed_precision import operand_dtype
from fopro_jax.encoders.registry import ENCODERS, create_encoder
from fopro_jax.encoders.siglip import SiglipVision
from fopro_jax.fewshot.episodes import BaseClasses, Episode
from fopro_jax.fewshot.methods import METHODS
from fopro_jax.precision import compute_dtype
from fopro_jax.training.devices import Devices
from tests.accelerator.targets import branches_of
from tests.webly.toy import toy_batch, toy_fopro, toy_state

pytestmark = pytest.mark.accelerator

IMAGES, TRAINED_BLOCKS = 8, 3


@functools.cache
def encoder_shapes(name):
    """The images and the variables. DINOv2 gets an odd number of tokens, as it does at 224 px."""
    size = max(32 // ENCODERS[name].size_step, 2) * ENCODERS[name].size_step
    images = jax.ShapeDtypeStruct((IMAGES, size, size, 3), np.float32)
    return images, jax.eval_shape(create_encoder(name).init, jax.random.key(0), images)


def draw(shapes):
    """Values of a trained network's sizes. NumPy draws them, so there is nothing to compile."""
    rng = np.random.default_rng(0)

    def array(path, leaf):
        name, values = jax.tree_util.keystr(path), rng.random(leaf.shape, np.float32) * 2 - 1
        if name.endswith("kernel']"):
            return values * math.sqrt(3 / math.prod(leaf.shape[:-1]))
        if name.endswith(("scale']", "var']", "lambda1']")):
            return 1 + values / 4
        return values / 4 if path else values

    return jax.tree_util.tree_map_with_path(array, shapes)


@pytest.mark.parametrize("name", ENCODERS)
def test_frozen_encoder(target, name):
    def program(precision, device):
        encoder = create_encoder(name, dtype=compute_dtype(precision))
        return jax.jit(lambda images, variables: {"features": encoder.apply(variables, images)})

    # TF32 is off by about 1e-3, so it cannot pass for float32.
    target.check(program, [*map(draw, encoder_shapes(name))], {"float32": 1e-4, "bfloat16": 0.05})


def test_merging_tokens(target):
    """Which tokens merge turns on rounding, so these are plainly alike."""
    rng = np.random.default_rng(0)
    tokens = np.repeat(rng.standard_normal((IMAGES, 4, 768), np.float32), 4, axis=1)

    def program(precision, device):
        encoder = SiglipVision(dtype=compute_dtype(precision), depth=2, token_counts=(8, 4))
        return jax.jit(lambda x, variables: {"features": encoder.apply(variables, x, start=1)})

    variables = jax.eval_shape(
        SiglipVision(depth=2).init, jax.random.key(0), np.zeros((1, 16, 16, 3), np.float32)
    )
    target.check(program, [tokens, draw(variables)], {"float32": 1e-4, "bfloat16": 0.05})


@pytest.mark.parametrize("name", ENCODERS)
def test_training_encoder(target, name):
    """The last blocks: a whole network's gradient takes too long to compile."""
    (images, variables), stop = encoder_shapes(name), create_encoder(name).num_blocks
    start = max(stop - TRAINED_BLOCKS, 0)
    inputs = jax.eval_shape(
        functools.partial(create_encoder(name).apply, stop=start), variables, images
    )

    def program(precision, device):
        encoder = create_encoder(name, dtype=compute_dtype(precision))
        groups = BatchGroups(np.zeros(IMAGES, np.int32), 1)

        def loss(params, variables, inputs):
            features, _ = encoder.apply(
                variables | {"params": params},
                inputs,
                groups=groups,
                start=start,
                mutable="batch_stats",
            )
            return jnp.sum(features.ravel() * jnp.cos(jnp.arange(features.size) % 97))

        def step(variables, inputs):
            return {"gradient": jax.grad(loss)(variables["params"], variables, inputs)}

        return jax.jit(step)

    arguments = draw(select_blocks(variables, start, stop)), draw(inputs)
    # Rounding flips some ReLUs, which moves a ResNet's gradient by up to a quarter even on a CPU.
    target.check(program, arguments, {"bfloat16": 0.4})


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_fopro_stage(target, number):
    def method_and_stage(precision):
        ops = ("rotate_crop", "random_ops", "grey", "blur", "lighting") if number == 4 else ()
        method = toy_fopro(ops, precision=precision)
        # With a rate of 1, a step takes away exactly the gradient.
        return method, dataclasses.replace(method.stages()[number - 1], optimizer=optax.sgd(1.0))

    def program(precision, device):
        step = Devices(devices=[device]).compile_step(method_and_stage(precision)[1])

        def outcome(state, batch, key):
            after, metrics = step(state, batch, key)
            gradient = jax.tree.map(jnp.subtract, state.params, after.params)
            return {"loss": metrics["loss"], "gradient": gradient, "memory": after.memory}

        return jax.jit(outcome)

    batch = jax.tree.map(lambda x: x.repeat(8, 1).repeat(8, 2) if x.ndim == 4 else x, toy_batch(0))
    key = np.array([0, 7], np.uint32)
    arguments = toy_state(*method_and_stage("float32"), 0), batch, key
    target.check(program, arguments, {"float32": 1e-3, "bfloat16": 0.05})


def test_afr_trains_600_episodes_in_one_vmap(target):
    config, afr = load_config("fewshot", {"head.steps": 20}), METHODS["afr"]
    rng, labels = np.random.default_rng(0), np.arange(400) % 20
    base = rng.random((20, 64), np.float32)[labels] + rng.random((400, 64), np.float32)
    episodes = rng.random((600, 5, 1, 64), np.float32) + rng.random((600, 5, 4, 64), np.float32)
    keys = np.indices((1, 600), np.uint32)[:, 0].T

    def program(precision, device):
        def scores(base, episodes, keys):
            fitted = afr.fit(BaseClasses(base, labels, None, 20), config)

            def classify(features, key):
                features = afr.transform(fitted, features.reshape(20, 64), config).reshape(5, 4, 64)
                episode = Episode(features[:, :1], features[:, 1:].reshape(15, 64), None)
                return afr.classify(fitted, episode, key, config)

            return {"scores": jax.vmap(classify)(episodes, keys)}

        return jax.jit(scores)

    target.check(program, (base, episodes, keys), {"float32": 0.01})


@pytest.mark.parametrize(
    ("platform", "capability", "dtype"),
    [
        ("cpu", None, "float32"),
        ("cuda", "7.5", "float32"),
        ("cuda", "8.0", "bfloat16"),
        ("cuda", "12.0", "bfloat16"),
        ("tpu", None, "bfloat16"),
    ],
)
def test_auto_is_bfloat16_where_the_device_has_it(platform, capability, dtype):
    with branches_of(platform, capability):
        assert compute_dtype("auto") == dtype


@pytest.mark.parametrize(("capability", "dtype"), [("6", None), ("7.5", "float16"), ("8", None)])
def test_a_gpu_without_bfloat16_multiplies_in_float16_if_it_has_the_units(capability, dtype):
    with branches_of("cuda", capability):
        assert str(operand_dtype("auto")) == str(dtype)
        assert operand_dtype("float32") is None
