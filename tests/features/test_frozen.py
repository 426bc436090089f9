import dataclasses
import zlib

import jax
import numpy as np
import pytest
from PIL import Image

from fopro_jax.data.views import FixedView
from fopro_jax.encoders import registry
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.features.frozen import FrozenEncoder, encode_photos, join_features
from fopro_jax.vectors import unit_rows


def frozen(name, size=16, **changes):
    settings = {
        "name": name,
        "fingerprint": f"{name}-of-test-frozen",
        "image_size": size,
        "crop_fraction": 1.0,
        "crops_wide": True,
        "views": ("centre",),
        "precision": "float32",
    }
    if "variables" not in changes:
        changes["variables"] = registry.load_variables(name, "random", image_size=size)
    return FrozenEncoder(**settings | changes)


@pytest.mark.parametrize(("count", "stop"), [(16, None), (3, 2)])
def test_a_runner_gives_the_plain_forward_pass(count, stop):
    encoder, module = (
        frozen("resnet18", 8, fingerprint=None, stop=stop),
        registry.create_encoder("resnet18"),
    )
    images = np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    expected = module.apply(encoder.variables, module.normalize(images), stop=stop)
    np.testing.assert_allclose(encoder.runner(count)(images), expected, atol=1e-4, rtol=1e-4)


def test_a_new_row_or_version_discards_no_other_encoders_features(tmp_path, monkeypatch):
    Image.new("RGB", (20, 20), (1, 2, 3)).save(photo := tmp_path / "photo.png")
    encoded, cut = [], FixedView.of
    monkeypatch.setattr(FixedView, "of", lambda view, x: encoded.append(view.size) or cut(view, x))
    first, second = frozen("convnet", 16), frozen("conv4", 17)
    list(encode_photos([first], [photo], ""))
    list(encode_photos([second, first], [photo], ""))
    newer = dataclasses.replace(registry.ENCODERS["conv4"], cache_version=99)
    monkeypatch.setitem(registry.ENCODERS, "conv4", newer)
    list(encode_photos([second, first], [photo], ""))
    assert encoded == [16, 17, 17]


# If one of these changes, raise that row's `cache_version`, or users keep the old features.
FEATURES = {
    ("siglip2_base", 1, False): [0.334, -0.095, 0.477],
    ("siglip2_base", 1, True): [0.335, -0.087, 0.502],
    ("dinov2_small", 1, False): [0.978, 2.454, -0.51],
    ("dinov2_small", 1, True): [0.976, 2.475, -0.522],
}


@pytest.mark.parametrize(
    ("name", "is_quick"), [(x, q) for x in ("siglip2_base", "dinov2_small") for q in (False, True)]
)
def test_features_are_those_of_their_cache_version(name, is_quick, monkeypatch):
    spec = registry.ENCODERS[name]
    narrow = spec.module.clone(width=32, heads=2, hidden=48)
    monkeypatch.setitem(registry.ENCODERS, name, dataclasses.replace(spec, module=narrow))
    variables = {}
    for (collection, block, layer, leaf), shape in shapes_of(narrow, 224, None).variables.items():
        rng = np.random.RandomState(zlib.crc32(f"{block} {layer} {leaf}".encode()))
        place = variables.setdefault(collection, {}).setdefault(block, {}).setdefault(layer, {})
        place[leaf] = jax.numpy.asarray(rng.normal(leaf == "scale", 0.1, shape), "float32")
    encoder = frozen(name, 224, variables=variables, fingerprint=None, is_quick=is_quick)
    photo = np.random.RandomState(0).randint(256, size=(9, 9, 3)).astype(np.uint8)
    ((features,),) = encode_photos([encoder], [photo], "")
    np.testing.assert_allclose(
        features[:3], FEATURES[name, spec.cache_version, is_quick], atol=0.01
    )


def test_folding_wide_features_keeps_their_cosines():
    features = np.abs(np.random.default_rng(0).normal(size=(6, 262_144))).astype(np.float32)
    folded, whole = join_features([frozen("bcnn", variables={})], [features]), unit_rows(features)
    assert folded.shape == (6, 2048)
    np.testing.assert_allclose(folded @ folded.T, whole @ whole.T, atol=0.06)
