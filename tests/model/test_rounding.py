import numpy as np

from fopro_jax.model.to_onnx import rounding


def layer(seed, inputs=96):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(500, 12)) @ rng.normal(size=(12, inputs)) + rng.normal(size=(500, inputs))
    return rng.normal(size=(inputs, 20)).astype(np.float32), (x.T @ x / 500).astype(np.float32)


def test_each_row_is_rounded_from_the_best_weights_given_the_rows_before_it():
    weights, moments = (x.astype(float) for x in layer(0))
    scales, expected = np.full_like(weights, 0.4), np.zeros_like(weights)
    order = np.argsort(-np.diag(moments))
    for count, row in enumerate(order):
        done, free = order[:count], order[count:]
        pull = moments[free][:, done] @ (weights - 0.4 * expected)[done]
        best = weights[free] + np.linalg.solve(moments[free][:, free], pull)
        expected[row] = np.rint(best[0] / 0.4).clip(-8, 7)
    np.testing.assert_array_equal(rounding.compensated(weights, scales, moments, 4), expected)


def test_blocks_beat_plain_rounding_and_keep_zeros():
    weights, moments = layer(1)
    weights[:, 0] = 0
    codes, scales = rounding.in_blocks(weights, moments, 32, 4)
    restored, step = codes * np.repeat(scales, 32, axis=0), np.abs(weights).max(0) / 7 + 1e-9

    def loss(rounded):
        return np.trace((rounded - weights).T @ moments @ (rounded - weights))

    assert (codes.min(), codes.max()) == (-8, 7)
    assert not restored[:, 0].any()
    assert loss(restored) < 0.25 * loss(np.rint(weights / step) * step)
