import jax
import numpy as np
import pytest

from fopro_jax.encoders import cpu_routes


def assert_same_value_and_gradients(torch, ours, theirs, x, *kernel):
    """`ours` takes NHWC images and HWIO kernels; `theirs` takes NCHW and OIHW."""
    leaves = [torch.tensor(a, requires_grad=True) for a in (x, *kernel)]
    expected = theirs(leaves[0].permute(0, 3, 1, 2), *(k.permute(3, 2, 0, 1) for k in leaves[1:]))
    expected = expected.permute(0, 2, 3, 1)
    dy = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(dy))

    @jax.jit
    def value_and_gradients(*arguments):
        y, backward = jax.vjp(ours, *arguments)
        return y, *backward(dy)

    wanted = [expected.detach(), *(leaf.grad for leaf in leaves)]
    for got, want in zip(value_and_gradients(x, *kernel), wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(
    ("height", "width", "size", "stride"),
    [
        (5, 4, 1, 2),
        (1, 1, 3, 1),
        (2, 2, 3, 1),
        (3, 4, 3, 2),
        (4, 3, 3, 1),
        (7, 8, 3, 2),
        (6, 9, 3, 1),
        (9, 12, 3, 2),
        (11, 14, 7, 2),
    ],
)
def test_every_route_matches_pytorch(need, height, width, size, stride):
    torch, rng = need("torch"), np.random.default_rng(0)
    assert_same_value_and_gradients(
        torch,
        lambda x, kernel: cpu_routes.convolve(x, kernel, stride),
        lambda x, kernel: torch.nn.functional.conv2d(x, kernel, None, stride, size // 2),
        rng.standard_normal((2, height, width, 3), np.float32),
        rng.standard_normal((size, size, 3, 5), np.float32),
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 2)])
def test_depthwise_routes_match_pytorch(need, monkeypatch, backend, size, stride):
    torch, rng = need("torch"), np.random.default_rng(0)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert_same_value_and_gradients(
        torch,
        lambda x, kernel: cpu_routes.convolve_depthwise(x, kernel, stride),
        lambda x, kernel: torch.nn.functional.conv2d(x, kernel, None, stride, size // 2, 1, 3),
        rng.standard_normal((2, 7, 4, 3), np.float32),
        rng.standard_normal((size, size, 1, 3), np.float32),
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(("size", "padding"), [(2, 0), (3, 1)])
def test_max_pool_matches_pytorch_with_ties_and_odd_sides(
    need, monkeypatch, backend, size, padding
):
    torch = need("torch")
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert_same_value_and_gradients(
        torch,
        lambda x: cpu_routes.max_pool(x, size, padding),
        lambda x: torch.nn.functional.max_pool2d(x, size, 2, padding),
        np.random.default_rng(0).integers(-4, 1, (2, 7, 6, 3)).astype(np.float32),
    )
