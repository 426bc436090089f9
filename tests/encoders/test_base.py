from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fopro_jax.encoders.base import BatchGroups, block_name, select_blocks
from fopro_jax.encoders.registry import ENCODERS, create_encoder, load_variables, nearest_image_size


@pytest.mark.parametrize("name", ENCODERS)
def test_bfloat16_training_keeps_float32_state_and_features(name):
    encoder = create_encoder(name, dtype=jnp.bfloat16)
    groups = BatchGroups(np.array([0, 0]), 1)
    init = partial(encoder.init_with_output, groups=groups, mutable=["params", "batch_stats"])
    size = nearest_image_size(name, 28)
    features, variables = jax.eval_shape(init, jax.random.key(0), np.zeros((2, size, size, 3)))
    assert features.ndim == 2
    assert {leaf.dtype for leaf in jax.tree.leaves((features, variables))} == {np.dtype("float32")}
    assert list(variables["params"]) == [block_name(i) for i in range(encoder.num_blocks)]


def test_ranges_compose_and_need_only_their_own_variables():
    encoder = create_encoder("convnet")
    variables = load_variables("convnet", "random", image_size=9)
    apply = jax.jit(encoder.apply, static_argnames=("start", "stop"))
    x = images = np.random.default_rng(0).standard_normal((2, 9, 9, 3), np.float32)
    for start, stop in [(0, 0), (0, 1), (1, 4), (4, 4)]:
        part = select_blocks(variables, start, stop)
        assert len(part["params"]) == len(part["batch_stats"]) == stop - start
        x = apply(part, x, start=start, stop=stop)
    np.testing.assert_allclose(x, apply(variables, images), atol=1e-6)
    assert encoder.apply({}, x, start=4, stop=4) is x


def test_a_range_past_the_end_is_refused():
    with pytest.raises(ValueError, match="0:4"):
        create_encoder("convnet").apply({}, np.zeros(1), stop=5)
