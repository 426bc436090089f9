"""Plain fine-tuning in PyTorch, on the given labels, as a peer of `--config finetune`.

python -m benchmarks.torch_finetune TASK... [--shots 4] [--mobile]

It has that config's network, trained blocks, image sizes, views, share of trusted photos, steps,
rates and kind of classifier. Every trusted photo trains from the first step.

`--mobile` is the peer of that config, and needs timm. All of MobileNetV3 trains for 300 steps at
2e-4, with its batch norm fixed.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageEnhance, ImageFilter
from transformers import Dinov2Model

from benchmarks.torch_encoders import fastest_dtype
from fopro_jax.config import load_config
from fopro_jax.cpu import reuse_freed_memory
from fopro_jax.data.views import FixedView, random_box

_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
_POOLED, _DTYPE = (9, 11), fastest_dtype()
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def read(folder, names, most=None):
    files = [
        (x, k) for k, name in enumerate(names) for x in sorted((folder / name).glob("*"))[:most]
    ]
    return [Image.open(x).convert("RGB") for x, _ in files], torch.tensor([k for _, k in files])


def augmented(image, rng, size, min_area):
    view = image.resize((size, size), Image.BILINEAR, random_box(*image.size, rng, min_area))
    # The edges are repeated into the corners that a tilt leaves.
    margin = size // 4
    padded = Image.fromarray(np.pad(view, ((margin,) * 2, (margin,) * 2, (0, 0)), "edge"))
    view = padded.rotate(rng.uniform(-15, 15), Image.BILINEAR)
    view = view.crop((margin, margin, margin + size, margin + size))
    for change in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        view = change(view).enhance(rng.uniform(0.6, 1.4))
    if rng.random() < 0.4:
        view = view.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 3.9) * size / 224))
    return np.asarray(view)


def features(model, pixels):
    """Of uint8 [B, H, W, 3]. DINOv2 gives its class token, and the mean patch of two layers."""
    pixels = pixels.permute(0, 3, 1, 2).to(DEVICE) / 255
    pixels = (pixels - _MEAN.to(DEVICE)) / _DEVIATION.to(DEVICE)
    if not isinstance(model, Dinov2Model):
        with torch.autocast(DEVICE.type, _DTYPE, enabled=DEVICE.type == "cuda"):
            return model(pixels).float()
    with torch.autocast(DEVICE.type, _DTYPE, enabled=torch.float32 != _DTYPE):
        output = model(pixels, output_hidden_states=True)
    means = [model.layernorm(output.hidden_states[k].float())[:, 1:].mean(1) for k in _POOLED]
    return torch.hstack([output.last_hidden_state[:, 0].float(), *means])


@torch.no_grad()
def encode(model, images, size):
    view = FixedView("centre", size, 1.0, crops_wide=False)
    pixels = torch.from_numpy(np.stack([view.of(image) for image in images]))
    return torch.vstack([features(model, batch) for batch in pixels.split(16)])


def endless(rows, rng):
    while True:
        yield from rng.permutation(rows).tolist()


def fine_tune(model, images, labels, files, config):
    """The first `files` images are from the web. Returns the centre and the class vectors."""
    rng, settings, adapt = np.random.default_rng(0), config.optimizer, config.adapt
    classes, labels = int(labels.max()) + 1, labels.to(DEVICE)
    drawn = [*rng.permutation(files)[:320].tolist(), *range(files, len(images))]
    first = encode(model, [images[k] for k in drawn], adapt.image_size)
    centre = first.mean(0)
    means = F.one_hot(labels[drawn], classes).float().T @ F.normalize(first - centre)
    vectors = F.normalize(means).requires_grad_()

    trained = [model]
    if isinstance(model, Dinov2Model):
        layers = list(model.requires_grad_(False).encoder.layer)
        count = math.ceil(config.encoder.trained_share * (len(layers) + 1))
        trained = [model.layernorm, *layers[::-1][:count]]
    rate = settings.learning_rate * settings.encoder_rate_scale
    groups = [{"params": [vectors], "lr": settings.learning_rate}]
    for following, layer in enumerate(trained, -1):
        parameters = list(layer.requires_grad_().parameters())
        groups.append(
            {"params": parameters, "lr": rate * settings.layer_decay ** max(following, 0)}
        )
    optimizer = torch.optim.Adam(groups, fused=True)
    epoch = max(math.ceil(files / config.batch_size), config.min_epoch_steps)
    steps, warmup = (round(x * epoch) for x in (sum(config.epochs), settings.warmup_epochs))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            (step + 1) / warmup
            if step < warmup
            else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        ),
    )

    quota = round(config.shot_share * config.batch_size) * (len(images) > files)
    web, shots = endless(np.arange(files), rng), endless(np.arange(files, len(images)), rng)
    for _ in range(steps):
        rows = [next(shots if place < quota else web) for place in range(config.batch_size)]
        area = config.views.weak.min_area
        views = np.stack([augmented(images[k], rng, adapt.image_size, area) for k in rows])
        found = features(model, torch.from_numpy(views))
        logits = F.normalize(found - centre) @ F.normalize(vectors).T / config.fopro.temperature
        optimizer.zero_grad()
        F.cross_entropy(logits, labels[rows], label_smoothing=adapt.smoothing).backward()
        parameters = [x for group in groups for x in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, settings.clip_norm)
        optimizer.step()
        schedule.step()
    return centre, F.normalize(vectors.detach())


def accuracy(task, shots, config, model):
    """On the test photos, at the size of training and at the larger size."""
    names = sorted(folder.name for folder in (task / "web").iterdir())
    (web, given), (photos, trusted) = read(task / "web", names), read(task / "real", names, shots)
    labels = torch.cat([given, trusted.long()])
    centre, vectors = fine_tune(model, web + photos, labels, len(web), config)
    test, truth = read(task / "test", names)
    sizes = config.adapt.image_size, config.image_size
    answers = (((encode(model, test, size) - centre) @ vectors.T).argmax(1).cpu() for size in sizes)
    return [float((found == truth).float().mean()) for found in answers]


def network(is_mobile):
    if not is_mobile:
        return Dinov2Model.from_pretrained("facebook/dinov2-small"), load_config("finetune")
    import timm

    changes = {"epochs": (0, 0, 0, 300 / 60), "optimizer.warmup_epochs": 30 / 60}
    config = load_config("mobile", changes | {"optimizer.encoder_rate_scale": 0.2})
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=0)
    return model.to(memory_format=torch.channels_last), config


if __name__ == "__main__":
    reuse_freed_memory()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path)
    parser.add_argument("--shots", type=int, default=4)
    parser.add_argument("--mobile", action="store_true")
    args = parser.parse_args()
    for task in args.tasks:
        started, (model, config) = time.monotonic(), network(args.mobile)
        small, large = accuracy(task, args.shots, config, model.eval().to(DEVICE))
        print(f"| {task.name} | {small:.1%} / {large:.1%} | {time.monotonic() - started:.0f} s |")
