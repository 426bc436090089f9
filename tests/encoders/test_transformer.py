import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from fopro_jax.encoders import transformer
from fopro_jax.encoders.dinov2 import DinoV2
from fopro_jax.encoders.siglip import SiglipVision


def force_flash(monkeypatch):
    monkeypatch.setattr(transformer, "has_flash_attention", lambda dtype: True)


@pytest.mark.parametrize("flash", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(5, 5), (4, 4), (3, 4), (4, 7), (1, 5)])
def test_both_branches_are_softmax_attention(monkeypatch, flash, queries, keys):
    attention = jax.nn.dot_product_attention
    if flash:  # XLA stands in for cuDNN, behind the same padding and masking.
        force_flash(monkeypatch)
        monkeypatch.setattr(
            jax.nn, "dot_product_attention", lambda *x, implementation, **k: attention(*x, **k)
        )
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((2, n, 3, 64), np.float32) for n in (queries, keys, keys)]

    def with_gradients(function):
        output, pullback = jax.vjp(function, *inputs)
        return output, *pullback(inputs[0])

    found, expected = jax.jit(lambda: [*map(with_gradients, (transformer.attend, attention))])()
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("network", "size"), [(DinoV2, 28), (SiglipVision, 48), (SiglipVision, 32)]
)
def test_training_lowers_to_cudnn_at_odd_and_even_lengths(monkeypatch, network, size):
    force_flash(monkeypatch)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    encoder = network(width=128, depth=3, heads=2, hidden=512, dtype=jnp.bfloat16)
    images = np.zeros((2, size, size, 3), np.float32)
    variables = jax.eval_shape(encoder.init, jax.random.key(0), images)
    gradient = jax.jit(jax.grad(lambda variables: encoder.apply(variables, images).sum()))
    text = gradient.trace(variables).lower(lowering_platforms=("cuda",)).as_text()
    assert "fmhaSoftmaxBackward" in text
