"""Pictures made from a seed, on which an export is tuned and checked without the user's images."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def painted(height: int, width: int, seed: int) -> np.ndarray:
    """uint8[height, width, 3]: shapes of every size that hide each other, lit unevenly.

    Such "dead leaves" have about the edges and the spectrum of photos.
    """
    rng = np.random.default_rng(seed)
    palette = rng.uniform(0, 255, (5, 1)) + rng.normal(0, rng.uniform(10, 70), (5, 3))
    picture = Image.new("RGB", (width, height), "white")
    draw, side = ImageDraw.Draw(picture), max(height, width)
    for radius in side * rng.uniform(0.3, 0.8) / np.arange(1, 2 ** rng.uniform(3, 9)) ** 0.6:
        colour = tuple((rng.choice(palette) + rng.normal(0, 20, 3)).clip(0, 255).astype(int))
        centre = rng.random(2) * (width, height)
        if rng.random() < 0.5:
            reach = radius * rng.uniform(0.3, 1, 2)
            draw.ellipse([*(centre - reach), *(centre + reach)], colour)
        else:
            draw.polygon((centre + rng.normal(0, radius, (4, 2))).ravel().tolist(), colour)
    pixels = np.asarray(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.2))), np.float32)
    for cells in (3, 9, 27, 81):
        light = Image.fromarray(rng.normal(1, rng.uniform(0, 0.15), (cells, cells)).astype("f"))
        pixels *= np.asarray(light.resize((width, height), Image.Resampling.BICUBIC))[..., None]
    return pixels.clip(0, 255).astype(np.uint8)
