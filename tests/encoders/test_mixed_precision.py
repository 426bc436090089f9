import jax
import ml_dtypes
import numpy as np
import pytest

from fopro_jax.encoders import mixed_precision as module
from fopro_jax.encoders.dinov2 import DinoV2


@pytest.fixture(params=[ml_dtypes.bfloat16, np.float16])
def dtype(request, monkeypatch):
    monkeypatch.setattr(module, "fast_operands", lambda: np.dtype(request.param))
    yield request.param
    jax.clear_caches()


def test_the_product_and_its_gradients_are_those_of_rounded_operands(dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("f") for shape in ((260, 128), (128, 384), (260, 384))]

    @jax.jit
    def ours(x, kernel, upstream):
        product, pull = jax.vjp(module.rounded_product, x, kernel)
        return product, *pull(upstream)

    x, kernel = (one.astype(dtype).astype(float) for one in arrays[:2])
    product, *gradients = ours(*arrays[:2], 1e-9 * (upstream := arrays[2]))  # float16 ends at 6e-8.
    np.testing.assert_allclose(product, x @ kernel, atol=1e-3)
    for found, wanted in zip(gradients, (upstream @ kernel.T, x.T @ upstream), strict=True):
        assert found.dtype == np.float32
        error = np.linalg.norm(1e9 * found - wanted)
        assert error < ml_dtypes.finfo(dtype).eps * np.linalg.norm(wanted)


@pytest.mark.parametrize("parallel", [jax.vmap, jax.pmap])
def test_a_transformer_trains_in_it_as_in_float32(dtype, parallel):
    encoder = DinoV2(width=128, depth=2, heads=2, hidden=256, pooled_layers=(1,))
    images = np.random.default_rng(0).normal(size=(1, 2, 168, 168, 3)).astype("f")
    variables = jax.jit(encoder.init)(jax.random.key(0), images[0])

    def gradient(precision):
        def loss(variables, images):
            with module.mixed_precision(precision):
                return encoder.apply(variables, images)[:, ::2].sum()

        each = parallel(jax.grad(loss), in_axes=(None, 0))
        found = (jax.jit(each) if parallel is jax.vmap else each)(variables, images)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(found)])

    exact = gradient("float32")
    assert 0 < np.linalg.norm(gradient("auto") - exact) < 0.02 * np.linalg.norm(exact)
