import numpy as np
import pytest

from fopro_jax.encoders.registry import create_encoder
from fopro_jax.features.embedder import Embedder
from fopro_jax.features.weights import Weights


@pytest.mark.parametrize(("count", "stop"), [(16, 9), (3, 2)])
def test_running_wide_blocks_in_parts_gives_the_plain_forward_pass(count, stop):
    encoder, weights = create_encoder("resnet18"), Weights.named("resnet18", "random", image_size=8)
    settings = {"image_size": 8, "crop_fraction": 1.0, "precision": "float32"}
    embedder = Embedder(
        encoder=encoder, weights=Weights.of(weights.variables), stop=stop, **settings
    )
    images = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    expected = encoder.apply(weights.variables, encoder.normalize(images), stop=stop)
    np.testing.assert_allclose(embedder.runner(count)(images), expected, atol=1e-4, rtol=1e-4)
