import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P

from fopro_jax.encoders.base import BatchGroups
from fopro_jax.encoders.layers import BatchNorm
from fopro_jax.encoders.registry import create_encoder, load_variables

IDS = np.array([2, 0, -1, 0, 2, 2, 0, 2])  # Unequal groups, an empty one and a masked image.


def normalise(x, ids):
    variables = {
        "params": {"scale": np.float32([1, 2, -1]), "bias": np.float32([0, 1, 2])},
        "batch_stats": {"mean": np.float32([1, 0, 3]), "var": np.float32([1, 2, 4])},
    }
    apply = jax.jit(lambda x, g: BatchNorm().apply(variables, x, g, mutable="batch_stats"))
    y, updates = apply(x, BatchGroups(ids, 3))
    return variables, np.asarray(y), updates["batch_stats"]


def test_each_group_is_a_pytorch_batch(need):
    torch = need("torch")
    x = np.random.default_rng(0).normal(1, 2, (8, 2, 3, 3)).astype(np.float32)
    x[IDS == -1] = 1e30
    before, y, after = normalise(x, IDS)
    assert np.isfinite(y).all()
    running = []
    for group in (0, 2):
        state = {k: torch.tensor(v) for part in before.values() for k, v in part.items()}
        members = torch.tensor(x[group == IDS]).permute(0, 3, 1, 2)
        expected = torch.nn.functional.batch_norm(
            members, state["mean"], state["var"], state["scale"], state["bias"], training=True
        )
        np.testing.assert_allclose(y[group == IDS], expected.permute(0, 2, 3, 1), atol=1e-5)
        running.append([state["mean"].numpy(), state["var"].numpy()])
    np.testing.assert_allclose([after["mean"], after["var"]], np.mean(running, 0), rtol=1e-5)


def test_a_wholly_masked_batch_changes_nothing():
    before, y, after = normalise(np.ones((8, 2, 3, 3), np.float32), np.full(8, -1))
    assert np.isfinite(y).all()
    jax.tree.map(np.testing.assert_array_equal, after, before["batch_stats"])


@pytest.mark.parametrize("wrapper", ["pmap", "shard_map"])
def test_four_devices_with_remat_match_one_without(wrapper):
    variables = load_variables("convnet", "random", image_size=8)
    rng = np.random.default_rng(0)
    images = rng.standard_normal((8, 8, 8, 3), np.float32)
    targets = rng.standard_normal((8, 2, 2, 64), np.float32)

    def step(images, targets, ids, axis_name="batch"):
        def loss(params):
            y, updates = create_encoder("convnet", remat=axis_name is not None).apply(
                {**variables, "params": params},
                images,
                groups=BatchGroups(ids, 3, axis_name),
                stop=3,
                mutable="batch_stats",
            )
            return jnp.mean(y * targets), updates

        gradients, updates = jax.grad(loss, has_aux=True)(variables["params"])
        gradients = jax.lax.pmean(gradients, axis_name) if axis_name else gradients
        return gradients, updates

    batch = (images, targets, IDS)
    expected = jax.jit(step, static_argnums=3)(*batch, None)
    if wrapper == "pmap":
        got = jax.pmap(step, "batch")(*(a.reshape(4, 2, *a.shape[1:]) for a in batch))
    else:
        mesh = jax.sharding.Mesh(np.array(jax.devices()[:4]), ("batch",))
        got = jax.jit(
            jax.shard_map(
                lambda *batch: jax.tree.map(lambda a: a[None], step(*batch)),
                mesh=mesh,
                in_specs=P("batch"),
                out_specs=P("batch"),
                check_vma=False,
            )
        )(*batch)
    assert np.abs(expected[0]["block_00"]["conv"]["kernel"]).max() > 1e-3
    for each, want in zip(*map(jax.tree.leaves, jax.device_get((got, expected))), strict=True):
        assert (each == each[0]).all()
        np.testing.assert_allclose(each[0], want, atol=2e-6)
