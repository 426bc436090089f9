import jax
import numpy as np

from fopro_jax.formats.trees import load_tree, save_tree


def test_a_saved_tree_is_tied_to_no_device(tmp_path):
    save_tree(tmp_path / "tree", {"w": jax.device_put(np.arange(3), jax.devices()[-1])}, {})
    tree, _ = load_tree(tmp_path / "tree")
    assert isinstance(tree["w"], np.ndarray)
    assert tree["w"].tolist() == [0, 1, 2]
