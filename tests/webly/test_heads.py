import jax
import numpy as np
import pytest

from fopro_jax.webly.heads import pair_scores, pair_scores_by_row


@pytest.mark.parametrize(("images", "classes", "width"), [(1, 1, 1), (7, 4, 5)])
def test_the_cpu_route_of_the_relation_module_equals_the_plain_one(images, classes, width):
    rng = np.random.default_rng(images)
    shapes = (images, width), (classes, width), (width,), (images, classes)
    # Small whole numbers, so that some units stand exactly at the ReLU's corner.
    *inputs, upstream = (rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)

    def value_and_gradients(function):
        value, pull_back = jax.vjp(function, *inputs)
        return value, *pull_back(upstream)

    ours, plain = jax.jit(lambda: [*map(value_and_gradients, (pair_scores_by_row, pair_scores))])()
    jax.tree.map(np.testing.assert_array_equal, ours, plain)
