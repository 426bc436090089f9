"""The table of image encoders, and their variables from wherever the user keeps them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from fopro_jax.cpu import UNOPTIMISED, supported
from fopro_jax.encoders import dinov2, siglip, torch_import
from fopro_jax.encoders.base import Encoder, Variables
from fopro_jax.encoders.bcnn import BilinearCNN
from fopro_jax.encoders.convnet import Conv4, ConvNet
from fopro_jax.encoders.hub import sha256
from fopro_jax.encoders.mobilenet import MobileNetV3
from fopro_jax.encoders.resnet import ResNet
from fopro_jax.encoders.resnet12 import ResNet12
from fopro_jax.encoders.shapes import shapes_of
from fopro_jax.encoders.weights import find_file, read_state_dict
from fopro_jax.encoders.wide_resnet import WideResNet
from fopro_jax.errors import FoproError


@dataclasses.dataclass(frozen=True)
class EncoderSpec:
    """A row of the table: all that the rest of the package knows of an encoder.

    Attributes:
        module: The network, with its sizes.
        repo: Where its pretrained weights are on the hub.
        views: The fixed views whose features are averaged for a photo.
        text_logits: If its weights come with a text tower: the scale and bias of its logits.
        cache_version: Raise it when its features change, so that cached ones are not used.
    """

    module: Encoder
    repo: str | None = None
    min_size: int = 1
    size_step: int = 1
    views: tuple[str, ...] = ("centre", "close")
    text_logits: tuple[float, float] | None = None
    cache_version: int = 1
    licence: str = "Apache-2.0"  # As SPDX names it.


def _transformer(
    module: dinov2.DinoV2 | siglip.SiglipVision, repo: str | None, **more: Any
) -> EncoderSpec:
    return EncoderSpec(module, repo, module.patch_size, module.patch_size, **more)


ENCODERS: dict[str, EncoderSpec] = {
    "siglip2_base": _transformer(
        siglip.SiglipVision(width=768, depth=12, heads=12, hidden=3072),
        "google/siglip2-base-patch16-224",
        views=("whole",),
        text_logits=(112.67, -16.77),
    ),
    "siglip2_large": _transformer(
        siglip.SiglipVision(width=1024, depth=24, heads=16, hidden=4096, grid=16),
        "google/siglip2-large-patch16-256",
        views=("whole",),
        text_logits=(108.05, -16.35),
    ),
    # It has no pinned weights. Those that it is given bring their own text_logits.
    "siglip2_so400m": _transformer(
        siglip.SiglipVision(width=1152, depth=27, heads=16, hidden=4304, patch_size=14, grid=16),
        None,
        views=("whole",),
        text_logits=(1.0, 0.0),
    ),
    "dinov2_base": _transformer(
        dinov2.DinoV2(width=768, depth=12, heads=12, hidden=3072, pooled_layers=(11,)),
        "facebook/dinov2-base",
    ),
    "dinov2_large": _transformer(
        dinov2.DinoV2(width=1024, depth=24, heads=16, hidden=4096, pooled_layers=(22,)),
        "facebook/dinov2-large",
    ),
    "dinov2_small": _transformer(
        dinov2.DinoV2(width=384, depth=12, heads=6, hidden=1536, pooled_layers=(9, 11)),
        "facebook/dinov2-small",
    ),
    "dinov2_small_cls": _transformer(
        dinov2.DinoV2(width=384, depth=12, heads=6, hidden=1536), "facebook/dinov2-small"
    ),
    "mobilenetv3": EncoderSpec(
        MobileNetV3(), "timm/mobilenetv3_large_100.ra_in1k", views=("whole",)
    ),
    "resnet18": EncoderSpec(ResNet(depths=(2, 2, 2, 2), bottleneck=False), "timm/resnet18.a1_in1k"),
    "resnet50": EncoderSpec(ResNet(), "timm/resnet50.a1_in1k"),
    "resnet50d": EncoderSpec(ResNet(variant_d=True), "timm/resnet50d.ra2_in1k"),
    "bcnn": EncoderSpec(BilinearCNN(), "timm/vgg16.tv_in1k", min_size=16, licence="BSD-3-Clause"),
    "convnet": EncoderSpec(ConvNet()),
    "conv4": EncoderSpec(Conv4(), min_size=16),
    "resnet12": EncoderSpec(ResNet12(), min_size=16),
    "resnet12_narrow": EncoderSpec(ResNet12(widths=(64, 128, 256, 512)), min_size=16),
    "wrn28_10": EncoderSpec(WideResNet()),
}


def encoder_spec(name: str) -> EncoderSpec:
    if name not in ENCODERS:
        raise FoproError(f"There is no encoder '{name}'. Choose from: {', '.join(ENCODERS)}.")
    return ENCODERS[name]


def create_encoder(name: str, *, dtype: Any = jnp.float32, remat: bool = False) -> Encoder:
    return encoder_spec(name).module.clone(dtype=dtype, remat=remat)


def output_shape(name: str, size: int, stop: int | None = None) -> tuple[int, ...]:
    """For one image, in any precision and detail. All who ask then share one slow trace."""
    return shapes_of(encoder_spec(name).module, size, stop).output


def nearest_image_size(name: str, size: int) -> int:
    """The size closest to `size` that the encoder takes; of two as close, the larger."""
    spec = encoder_spec(name)
    return max(spec.min_size, (size + spec.size_step // 2) // spec.size_step * spec.size_step)


def check_image_size(name: str, size: int) -> None:
    """Refuses a size that the encoder cannot take, and names the nearest that it can."""
    spec = encoder_spec(name)
    if size < spec.min_size:
        raise FoproError(
            f"An image_size of {size} is too small for {name}. Use {spec.min_size} or more."
        )
    if excess := size % spec.size_step:
        raise FoproError(
            f"{name} needs an image_size that is a multiple of {spec.size_step}, not {size}. "
            f"Use {size - excess} or {size - excess + spec.size_step}."
        )


def load_variables(name: str, weights: str, *, image_size: int, seed: int = 0) -> Variables:
    """The encoder's float32 `params` and `batch_stats`. They fit every image size that it takes.

    Args:
      weights: "pretrained", "random", "hf:owner/repo", or a safetensors or PyTorch file.
      seed: used by "random" only.
    """
    check_image_size(name, image_size)
    path = weights_file(name, weights)
    if path is not None:
        # Most of a SigLIP file is its other tower.
        state = read_state_dict(path, lambda key: "text_model." not in key)
        return _convert(name, image_size, state, None, str(weights))
    init = jax.jit(create_encoder(name).init, compiler_options=supported(UNOPTIMISED))
    size = encoder_spec(name).min_size
    variables = init(jax.random.key(seed), jnp.zeros((1, size, size, 3)))
    return {"batch_stats": {}, **variables}


def weights_fingerprint(name: str, weights: str, seed: int) -> str:
    """An id of what `load_variables` returns. It follows a file's content, not its path."""
    path = weights_file(name, weights)
    if path is None:
        return f"{name}-random-{seed}"
    return f"{name}-{sha256(path)[:20]}"


def from_torch(name: str, state_dict: Mapping[str, Any], prefix: str = "") -> Variables:
    """The encoder's variables, from the keys of a PyTorch state dict that start with `prefix`."""
    return _convert(name, encoder_spec(name).min_size, state_dict, prefix, "this checkpoint")


def weights_file(name: str, weights: str, beside: str | None = None) -> Path | None:
    """`find_file`, where `weights` may also be "pretrained", or "random", which has no file."""
    repo = encoder_spec(name).repo
    if weights == "random":
        return None
    if weights == "pretrained" and repo is None:
        raise FoproError(
            f"{name} has no pretrained weights on the hub. "
            "Set its weights to 'random', or to a .safetensors or PyTorch file."
        )
    return find_file(f"hf:{repo}" if weights == "pretrained" else str(weights), beside)


def _convert(
    name: str, size: int, state: Mapping[str, Any], prefix: str | None, source: str
) -> Variables:
    spec = encoder_spec(name)
    state = {spec.module.canonical_torch_key(key): array for key, array in state.items()}
    slots = torch_import.torch_slots(spec.module, size)
    if prefix is None:
        prefix = torch_import.find_prefix(state, slots, source)
    return torch_import.fill_slots(slots, state, prefix, name, source)
