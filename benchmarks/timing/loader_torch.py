"""A DataLoader with a worker for each core. It makes the Pillow and tensor calls that torchvision's
RandomResizedCrop, RandomHorizontalFlip, ColorJitter, RandomGrayscale and Normalize make.

The blur is Pillow's, as in MoCo v2. Random draws come from NumPy, which is faster than theirs.
"""

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.timing.loader_rate import BATCH
from fopro_jax.config import load_config
from fopro_jax.data.views import random_box

_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def crop(image, size, min_area, rng):
    view = image.crop(random_box(*image.size, rng, min_area))
    view = view.resize((size, size), Image.Resampling.BILINEAR)
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view


def recolour(view, rng):
    for change in ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color:
        view = change(view).enhance(rng.uniform(0.6, 1.4))
    hue, *rest = view.convert("HSV").split()
    hue = Image.fromarray(np.asarray(hue) + np.uint8(rng.integers(-102, 103) % 256))
    view = Image.merge("HSV", (hue, *rest)).convert("RGB")
    if rng.random() < 0.2:
        view = view.convert("L").convert("RGB")
    if rng.random() < 0.5:
        view = view.filter(ImageFilter.GaussianBlur(rng.uniform(0.1, 2)))
    return view


def normalize(view):
    pixels = torch.from_numpy(np.array(view)).permute(2, 0, 1).contiguous()
    return pixels.float().div_(255).sub_(_MEAN).div_(_STD)


def fixed_views(image, size):
    """SigLIP's and DINOv2's. Cropping first is faster than their processors' order."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    square = image.crop((left, top, left + side, top + side))
    whole = image.resize((size, size), Image.Resampling.BILINEAR)
    return whole, square.resize((size, size), Image.Resampling.BICUBIC)


class TwoViews(torch.utils.data.Dataset):
    def __init__(self, work, folder):
        self.work, self.files = work, sorted(folder.glob("*/*"))
        self.config = load_config("default")

    def __len__(self):
        return 2**18

    def __getitem__(self, index):
        image = Image.open(self.files[index % len(self.files)]).convert("RGB")
        size, views, rng = self.config.image_size, self.config.views, np.random.default_rng(index)
        if self.work == "frozen":
            return [normalize(view) for view in fixed_views(image, size)]
        weak, strong = (crop(image, size, one.min_area, rng) for one in (views.weak, views.strong))
        if self.work == "crops":
            return np.array(weak), np.array(strong)
        return normalize(weak), normalize(recolour(strong, rng))


def batches(work, folder, cores):
    """Yields each BATCH images, on the device."""
    on_gpu = torch.cuda.is_available()
    loader = torch.utils.data.DataLoader(
        TwoViews(work, folder), BATCH, work != "frozen", num_workers=cores, pin_memory=on_gpu
    )
    for views in loader:
        yield [view.to("cuda" if on_gpu else "cpu", non_blocking=True) for view in views]
