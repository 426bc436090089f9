import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fopro_jax.encoders import registry
from fopro_jax.encoders.merging import Merged, choose_groups, merge
from fopro_jax.encoders.siglip import SiglipVision


def groups_by_hand(values, attention, count):
    directions = values / np.linalg.norm(values, axis=1, keepdims=True)
    tokens = range(len(values))

    def distance(i, j):
        return 1 - directions[i] @ directions[j]

    def cost(i):
        weightier = [j for j in tokens if attention[j] > attention[i]]
        return attention[i] * min((distance(i, j) for j in weightier), default=2)

    leaders = sorted(tokens, key=cost)[-count:]
    return {
        frozenset(i for i in tokens if min(leaders, key=lambda j: distance(i, j)) == leader)
        for leader in leaders
    }


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_their_tokens_match_a_loop(seed):
    rng = np.random.default_rng(seed)
    values, tokens = rng.standard_normal((2, 1, 12, 5), np.float32)
    attention, sizes = rng.random((1, 12), np.float32), rng.integers(1, 4, (1, 12)) * 1.0
    groups = choose_groups(values, attention, 4)
    members = [np.flatnonzero(group) for group in groups[0]]
    assert set(map(frozenset, members)) == groups_by_hand(values[0], attention[0], 4)

    merged = merge(Merged(tokens, sizes), groups, attention)
    for own, token, size in zip(members, merged.tokens[0], merged.sizes[0], strict=True):
        mean = np.average(tokens[0, own], axis=0, weights=attention[0, own])
        length = np.average(np.linalg.norm(tokens[0, own], axis=1), weights=attention[0, own])
        np.testing.assert_allclose(token, mean / np.linalg.norm(mean) * length, atol=1e-5)
        assert size == sizes[0, own].sum()


def test_equal_tokens_without_attention_leave_no_group_empty():
    tokens, attention = jnp.ones((1, 6, 3)), jnp.zeros((1, 6))
    merged = merge(Merged(tokens, 1 + attention), choose_groups(tokens, attention, 3), attention)
    np.testing.assert_allclose(merged.tokens, 1, atol=1e-5)
    assert sorted(merged.sizes[0]) == [1, 1, 4]


def test_merging_tokens_that_are_the_same_changes_nothing():
    whole = SiglipVision(width=64, depth=3, heads=1, hidden=256)
    patches = np.random.default_rng(0).standard_normal((2, 3, 64), np.float32)
    tokens = np.repeat(patches, [1, 2, 6], axis=1)
    variables = jax.jit(whole.init)(jax.random.key(0), np.zeros((1, 16, 16, 3), np.float32))
    variables = jax.tree.map(lambda x: 5 * x, variables)
    plain, merged, too_few = (
        jax.jit(lambda x, one=one: one.apply(variables, x, start=1))(tokens)
        for one in (whole, *(whole.clone(token_counts=(9, n, n)) for n in (8, 2)))
    )
    np.testing.assert_allclose(merged, plain, rtol=1e-3, atol=1e-2)
    assert np.abs(too_few - plain).max() > 0.1


@pytest.mark.parametrize(("size", "quick"), [(112, 112), (168, 168), (224, 196), (448, 392)])
def test_dinov2_is_quick_by_smaller_images_down_to_a_floor(size, quick):
    assert registry.create_encoder("dinov2_small").quick(size)[1] == quick


@pytest.mark.parametrize("size", [16, 112, 224, 448])
def test_siglip_never_gains_tokens(size):
    counts = registry.create_encoder("siglip2_base").quick(size)[0].token_counts
    assert counts[0] == (size // 16) ** 2
    assert list(counts) == sorted(counts, reverse=True)
    assert counts[-1] >= min(counts[0], 32)
