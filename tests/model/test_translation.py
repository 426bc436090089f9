"""Each translation is run in ONNX Runtime, beside JAX."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from fopro_jax.encoders import bcnn, wide_resnet
from fopro_jax.encoders.cpu_routes import portable
from fopro_jax.encoders.registry import ENCODERS
from fopro_jax.errors import FoproError
from fopro_jax.model.to_onnx.translation import translate
from fopro_jax.model.traceable import fixed_view

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


MATRIX, KERNEL = normal(4, 6), normal(3, 2, 2, 6)


def translated(function, shape):
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
    model = translate(lambda x: {"y": function(x)}, x=like)
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_same(function, shape, *inputs):
    model = translated(function, shape)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for x in inputs:
        (ours,), theirs = session.run(None, {"x": x}), np.asarray(jax.jit(function)(x))
        tolerance = 1e-4 * np.abs(theirs.astype(float)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, atol=tolerance, strict=True)
    return model


# Functions of [b, n, 5, 4].
FUNCTIONS = {
    "arithmetic": lambda x: (x - MATRIX[:, 0]) * -x / (1 + x**2) - jnp.square(x) + abs(x) ** 0.7,
    "curves": lambda x: lax.erf(x) + jnp.tanh(x) * nn.sigmoid(x) + jnp.sin(x) * jnp.cos(x),
    "roots": lambda x: lax.rsqrt(1 + jnp.exp(x)) + jnp.log(2 + jnp.sqrt(abs(x))),
    "steps": lambda x: jnp.floor(x) + 3 * jnp.ceil(x) + jnp.sign(x) + lax.clamp(-0.5, x, 0.2),
    "bounds": lambda x: nn.relu(x) + jnp.maximum(x, 0.3) * jnp.minimum(x, -x),
    "logic": lambda x: ((x > 1) | (x <= -1)) ^ (~(x >= 0) & (x != 2)) ^ (x < 0.5) ^ (x == x),
    "bits": lambda x: (9 * x).astype(np.int32) & 5,
    "where": lambda x: jnp.where(x[..., :1] > 0, x, MATRIX[:, 1]),
    "reductions": lambda x: x.sum((1, 2)) + x.max((1, 2)) * x.min(1).prod(1) + x.mean(),
    "any and all": lambda x: (x > 1).any(2) ^ (x > -1).all(2),
    "indices": lambda x: x.argmax(2) - 2 * x.argmin(2),
    "layers": lambda x: nn.softmax(nn.gelu(nn.standardize(x)), axis=1),
    "reshapes": lambda x: x.swapaxes(0, 2).reshape(5 * x.shape[1], -1, 2)[..., None].squeeze(3),
    "broadcast": lambda x: jnp.broadcast_to(x[:, :, None], (2, *x.shape[:2], 3, 5, 4)),
    "slices": lambda x: lax.slice_in_dim(x, 1, 5, 2, axis=2)[..., ::-1] + x[:, :1, 3:, 2:3],
    "no columns": lambda x: jnp.concatenate([x, x[..., 4:] + 1], axis=3),
    "take": lambda x: x[:, :, np.array([[4, 0], [0, -2]])],
    "moved slice": lambda x: lax.dynamic_slice_in_dim(x, x.argmax() + 4, 2, axis=2),
    "split": lambda x: jnp.concatenate(jnp.split(x, [1, 3], axis=2)[::-1], axis=2),
    "stack": lambda x: jnp.stack(jnp.unstack(x, axis=3)[1:], axis=1),
    "pad": lambda x: jnp.pad(x, ((0, 0), (1, 2), (0, 3), (1, 0)), constant_values=7),
    "lengths": lambda x: jnp.arange(2 * x.shape[1] + 1) * (x.shape[0] * x.shape[1] - 3),
    "bounded lengths": lambda x: jnp.arange(jax.core.min_dim(5 * x.shape[1] // 2, 4 * x.shape[0])),
    "trimmed view": lambda x: fixed_view(99 * x[..., :3], "trimmed", 3, 1.0, "bilinear", False),
    "grid": lambda x: lax.broadcasted_iota(np.float32, x.shape, 1),
    "matrix": lambda x: x @ MATRIX + x[..., :1] @ MATRIX[:1] + (x @ MATRIX[:, 0])[..., None],
    "batched product": lambda x: jnp.einsum("bnij,bnkl->nbjl", x, x + 1),
    "two sums": lambda x: jnp.einsum("bnij,cnik->kbcj", x, x * x),
    "constant on the left": lambda x: jnp.einsum("jk,bnij->kbni", MATRIX, x),
    "half weights": lambda x: x @ MATRIX.astype(np.float16),
    "empty product": lambda x: x + x @ MATRIX[:, :0] @ MATRIX[:, :0].T,
    "constant": lambda x: jnp.exp(MATRIX),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_means_the_same_at_any_size(name):
    assert_same(FUNCTIONS[name], "b, n, 5, 4", normal(2, 3, 5, 4), normal(1, 1, 5, 4))


def test_windows_keep_their_strides_padding_and_groups():
    def function(x):
        layout = ("NHWC", "HWIO", "NHWC")
        x = lax.conv_general_dilated(x, KERNEL, (2, 1), [(1, 0), (2, 1)], None, (1, 2), layout, 2)
        return nn.max_pool(x, (3, 2), (2, 1), "SAME") + nn.avg_pool(x, (2, 3), (2, 1), "SAME")

    assert_same(function, "b, 11, 8, 4", normal(2, 11, 8, 4))


SMALLER = {
    "SiglipVision": {"width": 64, "heads": 1, "hidden": 256, "depth": 1},
    "DinoV2": {"width": 64, "heads": 1, "hidden": 256, "depth": 3, "pooled_layers": (1,)},
    "ResNet": {"depths": (1, 1)},
    "ResNet12": {"widths": (8, 16)},
}


@pytest.mark.parametrize("name", ENCODERS)
def test_every_encoder_translates_with_plain_convolutions(name, monkeypatch):
    module, size = ENCODERS[name].module, 28 if ENCODERS[name].size_step == 14 else 32
    encoder = module.clone(**SMALLER.get(type(module).__name__, {}))
    monkeypatch.setattr(bcnn, "_STAGES", ((8, 2), (16, 1)))
    monkeypatch.setattr(wide_resnet, "_WIDTHS", (8, 24))
    images = normal(2, size, size, 3)

    def drawn(like):
        if like.ndim == 1:
            return 0.5 + RNG.random(like.shape, np.float32)
        return (RNG.random(like.shape, np.float32) - 0.5) * (like.shape[-1] / like.size) ** 0.5

    with portable():
        variables = jax.tree.map(drawn, jax.eval_shape(encoder.init, jax.random.key(0), images))
        model = assert_same(lambda x: encoder.apply(variables, x), f"b, {size}, {size}, 3", images)
    kernels = [x for x in jax.tree.leaves(variables) if x.ndim == 4 and len(x) < 14]
    operators = [node.op_type for node in model.graph.node]
    assert operators.count("Conv") == len(kernels)
    assert not {"Max", "Min", "Erf", "Tanh", "Exp"} & set(operators)
    assert ({"LayerNormalization", "Softmax", "Gelu"} <= set(operators)) == hasattr(module, "heads")


def test_weights_are_stored_once_and_constants_are_folded():
    weights = normal(64, 64)
    model = translated(lambda x: jnp.tanh(x @ jnp.exp(weights)) @ jnp.exp(weights.copy()), "b, 64")
    assert [node.op_type for node in model.graph.node] == ["MatMul", "Tanh", "MatMul", "Identity"]
    assert len(model.graph.initializer) == 1
    assert translated(lambda x: x[0] + jnp.ones((4096, 64)), "b, 64").ByteSize() < 4096


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "`sort`"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 0), (0, 0, 1)]), "padding between"),
        (lambda x: jnp.outer(x[0], x[0])[np.array([0, 0]), np.array([1, 2])], "several axes"),
        (lambda x: jnp.zeros(x.shape[0] % 2), "symbolic dimension"),
    ],
)
def test_what_has_no_rule_is_named(function, message):
    with pytest.raises(FoproError, match=message):
        translated(function, "b, 4")
