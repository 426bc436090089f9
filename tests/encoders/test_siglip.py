import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from fopro_jax.encoders import registry, siglip_text, weights
from fopro_jax.encoders.siglip import SiglipVision
from fopro_jax.errors import FoproError
from fopro_jax.features.texts import TextEncoder

NAME = "siglip2_base"
TEXTS = ["Green Mamba", "", "猫 und Straße 🐈", "very " * 500, "green mamba", "a", "b c"]


@pytest.fixture(scope="module")
def folder(download):
    for name in ("config.json", "preprocessor_config.json", "tokenizer_config.json"):
        download(registry.ENCODERS[NAME].repo, name)
    download(registry.ENCODERS[NAME].repo, "tokenizer.json")
    return download(registry.ENCODERS[NAME].repo).parent


@pytest.fixture(scope="module")
def reference(need, folder):
    return need("transformers").SiglipModel.from_pretrained(folder).requires_grad_(False)


@pytest.fixture(scope="module")
def variables(folder):
    return registry.load_variables(NAME, "pretrained", image_size=224)


@pytest.mark.parametrize("sides", [(224, 224), (48, 80)])
def test_images_match_transformers(need, reference, variables, sides):
    encoder = registry.create_encoder(NAME)
    pixels = np.random.default_rng(0).integers(256, size=(1, *sides, 3), dtype=np.uint8)
    theirs = need("torch").tensor(pixels / 127.5 - 1).float().permute(0, 3, 1, 2)
    expected = reference.vision_model(theirs, interpolate_pos_encoding=True).pooler_output
    found = jax.jit(encoder.apply)(variables, encoder.normalize(pixels))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_texts_match_transformers(need, reference, folder):
    tokenizer = need("transformers").AutoTokenizer.from_pretrained(folder)
    options = {"padding": "max_length", "max_length": 64, "truncation": True}
    ids = tokenizer([text.lower() for text in TEXTS], return_tensors="pt", **options).input_ids
    expected = reference.text_model(ids).pooler_output
    found = siglip_text.embed_texts(TEXTS, str(folder / "model.safetensors"))
    np.testing.assert_allclose(found, expected / expected.norm(dim=1, keepdim=True), atol=1e-4)


def test_the_towers_agree_on_colours(variables, monkeypatch):
    encoder, colours = registry.create_encoder(NAME), ["red", "green", "blue"]
    pixels = np.stack([Image.new("RGB", (64, 64), colour) for colour in colours])
    images = jax.jit(encoder.apply)(variables, encoder.normalize(pixels))
    texts = siglip_text.embed_texts(colours, keep=True)
    assert np.argmax(images @ texts.T, 1).tolist() == [0, 1, 2]
    monkeypatch.delattr(siglip_text, "read_state_dict")  # A kept tower is not read again.
    np.testing.assert_allclose(siglip_text.embed_texts(["blue"], keep=True), texts[2:], atol=1e-5)
    siglip_text._load_and_keep.cache_clear()


def test_a_name_that_is_not_unicode_is_tokenized(folder):
    tokenizer = siglip_text.load_tokenizer(folder / "tokenizer.json")
    ids = siglip_text.tokenize(["caf\udce9", "caf?"], tokenizer)
    np.testing.assert_array_equal(ids[0], ids[1])


def test_no_texts_need_no_weights():
    assert siglip_text.embed_texts([], "absent.safetensors").shape == (0, 768)


def test_the_image_tower_is_read_without_the_text_tower(folder, monkeypatch):
    monkeypatch.setattr(registry, "_convert", lambda name, size, state, *_: state)
    state = registry.load_variables(NAME, "pretrained", image_size=224)
    assert sum(array.size for array in state.values()) < 94e6


def test_it_exports_with_a_symbolic_batch():
    encoder = SiglipVision(width=64, depth=1, heads=1, hidden=256)
    images = np.random.default_rng(0).standard_normal((3, 32, 32, 3), np.float32)
    variables = jax.jit(encoder.init)(jax.random.key(0), images)
    apply = jax.jit(lambda images: encoder.apply(variables, images))
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 32, 32, 3"), np.float32)
    np.testing.assert_allclose(
        jax.export.export(apply)(like).call(images), apply(images), atol=1e-5
    )


def test_files_that_cannot_read_text_are_named(tmp_path):
    path = tmp_path / "model.safetensors"
    save_file({"table": np.eye(3)}, path)
    with pytest.raises(FoproError, match="Random weights"):
        siglip_text.embed_texts(["cat"], "random")
    with pytest.raises(FoproError, match=r"no tokenizer\.json beside"):
        siglip_text.embed_texts(["cat"], str(path))
    (tmp_path / "tokenizer.json").write_text("<html>")
    with pytest.raises(FoproError, match=r"lacks \d+ of the \d+ arrays of SigLIP 2's text tower"):
        siglip_text.embed_texts(["cat"], str(path))
    with pytest.raises(FoproError, match="cannot be read as a tokenizer"):
        siglip_text.load_tokenizer(tmp_path / "tokenizer.json")
    with pytest.raises(FoproError, match="only 3 rows"):
        weights.read_rows(path, "table", np.array([0, 3]))


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("siglip2_large", (1024, 16, 4096, 16, 256)),
        ("siglip2_so400m", (1152, 16, 4304, 14, 224)),
    ],
)
def test_the_larger_towers_match_transformers_on_drawn_weights(need, name, sizes, monkeypatch):
    """With so400m's heads taken as 64 wide, its weights would fit and its features be wrong."""
    torch, transformers = need("torch"), need("transformers")
    keys = "hidden_size", "num_attention_heads", "intermediate_size", "patch_size", "image_size"
    config = transformers.SiglipVisionConfig(
        num_hidden_layers=1, **dict(zip(keys, sizes, strict=True))
    )
    torch.manual_seed(0)
    theirs, spec = (
        transformers.SiglipVisionModel(config).requires_grad_(False),
        registry.ENCODERS[name],
    )
    monkeypatch.setitem(
        registry.ENCODERS, name, dataclasses.replace(spec, module=spec.module.clone(depth=1))
    )
    pixels = torch.randn(1, 3, sizes[-1], sizes[-1])
    ours = registry.from_torch(
        name, theirs.state_dict(), "vision_model." * hasattr(theirs, "vision_model")
    )
    found = jax.jit(registry.create_encoder(name).apply)(ours, pixels.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(found, theirs(pixels).pooler_output, atol=1e-3)


def test_a_file_of_weights_gives_its_own_scale_and_bias(folder):
    logits = TextEncoder("siglip2_so400m", str(folder / "model.safetensors")).logits
    assert logits == pytest.approx(registry.ENCODERS[NAME].text_logits, abs=0.01)
