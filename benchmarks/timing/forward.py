"""The row for each encoder's plain forward pass, with random weights and at the same precision."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import torch_encoders
from benchmarks.timing import random_models
from benchmarks.timing.race import Contender, race, show
from benchmarks.timing.step_torch import DEVICE, ON_GPU, use_jax_defaults
from benchmarks.timing.steps import peak_flops

NAMES = ("siglip2_base", "dinov2_small_cls", "resnet50")
_IMAGES = 512 if ON_GPU else 8
_BATCH = 128 if ON_GPU else 8


class _Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).pooler_output


def compare(scratch, name, turns):
    pixels = np.random.default_rng(0).integers(256, size=(_IMAGES, 224, 224, 3), dtype=np.uint8)
    torch.save(_network(name).state_dict(), weights := scratch / "model.pth")
    # On a CPU only our transformers use bfloat16.
    is_low = ON_GPU or (name != "resnet50" and torch_encoders.fastest_dtype() != torch.float32)
    dtype = torch_encoders.fastest_dtype() if is_low else torch.float32
    builders = {
        "fopro_jax": partial(_ours, name, weights, pixels, "auto"),
        "PyTorch eager": partial(_torch, name, pixels, dtype, compiled=False),
        "PyTorch compiled": partial(_torch, name, pixels, dtype, compiled=True),
    }
    if is_low:
        builders["fopro_jax in float32"] = partial(_ours, name, weights, pixels, "float32")
    if not ON_GPU:
        builders["ONNX Runtime"] = partial(_onnx, name, pixels, scratch / f"{name}.onnx")
    own = [one for one in builders if one.startswith("fopro_jax")]
    timings = race(builders, turns, build_together=ON_GPU, on_default_heap=own)
    ours = timings["fopro_jax"]
    for peer, timing in timings.items():
        error = np.linalg.norm(timing.first_result - ours.first_result)
        if not error < (0.05 if is_low else 1e-3) * np.linalg.norm(ours.first_result):
            raise SystemExit(f"The features of {name} in {peer} are not ours.")
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        _network(name)(torch.zeros(1, 3, 224, 224))
    flops, peak = counter.get_total_flops(), peak_flops(is_low)
    show(
        f"{name} at 224 px, in {dtype}: {flops / 1e9:.1f} GFLOP an image. "
        f"The peak is {peak / 1e9:,.0f} GFLOP/s.",
        ["", "ms an image", "Spread", "Over ours", "Of peak"],
        [
            [
                peer,
                f"{1000 * timing.seconds / _IMAGES:.2f}",
                f"{timing.spread:.0%}",
                f"{timing.seconds / ours.seconds:.2f}x",
                f"{flops * _IMAGES / timing.seconds / peak:.0%}",
            ]
            for peer, timing in timings.items()
        ],
    )


def _network(name):
    """The same weights in every process."""
    import transformers

    torch.manual_seed(0)
    if name == "siglip2_base":
        return _Pooled(transformers.SiglipVisionModel(transformers.SiglipVisionConfig())).eval()
    if name == "dinov2_small_cls":
        return _Pooled(random_models.dinov2_network()).eval()
    return torch_encoders.ENCODERS[name][0]().eval()


def _normalized(name, pixels):
    from fopro_jax.encoders.registry import create_encoder

    mean, deviation = create_encoder(name).pixel_scale
    return ((pixels / 255 - mean) / deviation).astype(np.float32).transpose(0, 3, 1, 2)


def _repeating(encode):
    return Contender(lambda count: [encode() for _ in range(count)][-1])


def _ours(name, weights, pixels, precision):
    """In calls of the size that a job makes, and as many at once."""
    from fopro_jax.cpu import usable_cores
    from fopro_jax.encoders.registry import load_variables
    from fopro_jax.features.frozen import FrozenEncoder

    encoder = FrozenEncoder(
        name=name,
        variables=load_variables(name, str(weights), image_size=224),
        image_size=224,
        crop_fraction=1.0,
        crops_wide=True,
        views=("whole",),
        precision=precision,
    )
    run, pool = encoder.runner(encoder.call_size), ThreadPoolExecutor(usable_cores(16))
    batches = np.split(pixels, range(encoder.call_size, len(pixels), encoder.call_size))
    return _repeating(lambda: np.concatenate(list(pool.map(run, batches))))


def _torch(name, pixels, dtype, compiled):
    """Its images are on the device already, while ours are sent in each call."""
    use_jax_defaults()
    place = {"device": DEVICE, "dtype": dtype}
    model = _network(name).to(**place, memory_format=torch.channels_last)
    batches = torch.from_numpy(_normalized(name, pixels)).to(**place).split(_BATCH)
    model = torch.compile(model, options={"freezing": True}) if compiled else model
    encode = torch.no_grad()(lambda: torch.cat([model(x) for x in batches]).float().cpu().numpy())
    return _repeating(encode)


def _onnx(name, pixels, file):
    import onnxruntime

    images = np.ascontiguousarray(_normalized(name, pixels))
    example = (torch.from_numpy(images),)
    torch.onnx.export(_network(name), example, file, input_names=["images"], verbose=False)
    session = onnxruntime.InferenceSession(file)
    return _repeating(lambda: session.run(None, {"images": images})[0])
