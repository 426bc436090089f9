import numpy as np
import pytest

from fopro_jax.formats.array_cache import remember_arrays

ZEROS = np.zeros((2, 3), np.float32)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_arrays_come_back_as_they_were_computed():
    rng = np.random.default_rng(0)
    arrays = [rng.random((3, n)).T for n in range(11)] + [np.arange(3, dtype=np.int32)]
    remember_arrays("recipe", [ZEROS, 7], lambda: arrays)
    for found, array in zip(remember_arrays("recipe", [ZEROS, 7], list), arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.f_contiguous == array.flags.f_contiguous  # BLAS rounds by the order.


@pytest.mark.parametrize(
    ("recipe", "inputs"),
    [
        ("other", [ZEROS]),
        ("recipe", [ZEROS + 1]),
        ("recipe", [ZEROS.T]),
        ("recipe", [ZEROS.view(np.int32)]),
        ("recipe", [ZEROS, ZEROS[:0]]),
    ],
)
def test_any_other_recipe_or_input_is_computed_anew(recipe, inputs):
    remember_arrays("recipe", [ZEROS], lambda: [ZEROS])
    assert remember_arrays(recipe, inputs, list) == []
