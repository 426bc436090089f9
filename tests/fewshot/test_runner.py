import jax
import numpy as np
import pytest

from fopro_jax.config import load_config
from fopro_jax.fewshot.episodes import mean_and_ci95, sample_episodes
from fopro_jax.fewshot.methods import METHODS, Method
from fopro_jax.fewshot.runner import compile_episodes, even_chunk

LABELS = np.random.default_rng(0).permutation(np.arange(90, dtype=np.int32) % 6)
FEATURES = np.eye(6, dtype=np.float32)[LABELS] + np.random.default_rng(1).normal(0, 0.6, (90, 6))
ROWS = sample_episodes(LABELS, ways=3, images=11, episodes=13, seed=0)


def accuracies(method, **settings):
    config = load_config("fewshot", settings)
    return np.concatenate([*compile_episodes(method, None, FEATURES, LABELS, None, ROWS, config)()])


def test_episodes_have_distinct_classes_and_distinct_images():
    assert (LABELS[ROWS] == LABELS[ROWS[..., :1]]).all()
    assert all(len(set(LABELS[episode[:, 0]])) == 3 for episode in ROWS)
    assert all(len(np.unique(episode)) == episode.size for episode in ROWS)


def test_a_seed_fixes_the_episodes_whatever_their_number():
    same, other = (sample_episodes(LABELS, ways=3, images=11, episodes=5, seed=s) for s in (0, 1))
    assert (same == ROWS[:5]).all()
    assert (other != ROWS[:5]).any()


def test_interval():
    assert mean_and_ci95(np.tile([0.4, 0.6], 50)) == pytest.approx((0.5, 0.0196))


def test_accuracies_are_those_of_a_plain_loop():
    expected = []
    for episode in FEATURES[ROWS]:
        distances = np.linalg.norm(episode[:, 2:, None] - episode[:, :2].mean(1), axis=-1)
        expected.append(np.mean(distances.argmin(-1) == np.arange(3)[:, None]))
    np.testing.assert_allclose(accuracies(METHODS["protonet"], shots=2), expected, atol=1e-6)


def test_chunks_and_devices_do_not_change_a_random_method(monkeypatch):
    guess = Method(lambda _, episode, key, config: jax.random.normal(key, (30, 3)))
    whole = accuracies(guess)
    assert len(set(whole)) > 3
    np.testing.assert_array_equal(accuracies(guess, chunk=1), whole)
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    monkeypatch.setattr("fopro_jax.fewshot.runner._CPU_CHUNK_BYTES", 10_000)
    np.testing.assert_array_equal(accuracies(guess), whole)


@pytest.mark.parametrize(
    ("episodes", "most", "size"), [(600, 599, 300), (600, 9999, 600), (7, 3, 3)]
)
def test_even_chunk(episodes, most, size):
    assert even_chunk(episodes, most) == size
