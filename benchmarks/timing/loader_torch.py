"""A DataLoader that makes two views with the Pillow and tensor calls that torchvision's
RandomResizedCrop, RandomHorizontalFlip, ColorJitter, RandomGrayscale and Normalize make.

The blur is Pillow's, as in MoCo v2. Random draws come from NumPy, which is faster than theirs.
"""

import itertools
from functools import partial

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter

from benchmarks.timing.race import Contender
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


class TwoViews(torch.utils.data.Dataset):
    def __init__(self, config, folder, finish):
        self.files, self.finish = sorted(folder.glob("*/*")), finish
        areas, rng = (config.views.weak, config.views.strong), np.random.default_rng(0)
        self.crops = [
            partial(crop, size=config.image_size, min_area=view.min_area, rng=rng) for view in areas
        ]
        self.rng = rng

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")
        weak, strong = (take(image) for take in self.crops)
        if not self.finish:
            return np.array(weak), np.array(strong)
        return normalize(weak), normalize(recolour(strong, self.rng))


def contender(config, folder, finish):
    """It works in the calling process, and so pays nothing for passing batches between workers."""
    torch.set_num_threads(1)
    dataset = TwoViews(config, folder, finish)
    loader = torch.utils.data.DataLoader(dataset, config.batch_size, shuffle=True, drop_last=True)
    stream = itertools.chain.from_iterable(itertools.repeat(loader))
    return Contender(lambda count: sum(1 for _ in itertools.islice(stream, count)))
