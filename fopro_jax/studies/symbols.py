"""A tiny web task: clip art with wrong labels and adverts, and dim photos of the same symbols.

The symbols are characters of DejaVu Sans, which comes with Matplotlib.
"""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SYMBOLS = {"airplane": "✈", "anchor": "⚓", "scissors": "✂", "umbrella": "☂"}
NEW_NAME, NEW_SYMBOL = "telephone", "☎"
FIELD = (*SYMBOLS.values(), *"✉" * 8)
SIZE = 224
WEB_KINDS = ("clean",) * 15 + ("flip",) * 2 + ("junk",) * 3
PHOTOS = {"real": 4, "test": 5}
_ADVERTS = ("SALE", "404", "50% off", "Buy now", "No image", "Sold out")


def write_symbols(root: Path, rng: np.random.Generator) -> list[tuple[str, str, str, str]]:
    """Returns each web file's path, given label, true label and kind."""
    truth = []
    for name, symbol in SYMBOLS.items():
        for index, kind in enumerate(rng.permutation(WEB_KINDS).tolist()):
            other = str(rng.choice([one for one in SYMBOLS if one != name]))
            true_name = {"clean": name, "flip": other, "junk": ""}[kind]
            path = f"{name}/{index:02d}.jpg"
            _save(
                _clip_art(SYMBOLS.get(true_name) or rng.choice(_ADVERTS), rng), root / "web" / path
            )
            truth.append((path, name, true_name, kind))
        for split, count in PHOTOS.items():
            for index in range(count):
                _save(_photo(symbol, rng), root / split / name / f"{index}.jpg")
    for index in range(2):
        _save(_photo(NEW_SYMBOL, rng), root / "new" / f"{NEW_NAME}_{index}.jpg")
    for index, symbol in enumerate(rng.permutation(FIELD).tolist()):
        _save(_photo(symbol, rng), root / "field" / f"{index:02d}.jpg")
    return truth


def _clip_art(text: str, rng: np.random.Generator) -> Image.Image:
    """Strong colours on a pale ground, among a few dots."""
    image = Image.new("RGB", (SIZE, SIZE), _colour(rng, 215, 256))
    for x, y, radius in rng.uniform((0, 0, 4), (SIZE, SIZE, 14), (12, 3)):
        ImageDraw.Draw(image).circle((x, y), radius, _colour(rng, 170, 256))
    image.paste(_colour(rng, 0, 190), mask=_stencil(text, rng, turn=25))
    return image


def _photo(symbol: str, rng: np.random.Generator) -> Image.Image:
    """Chalk on a dark, stained wall: skewed, blurred and grainy."""
    stains = np.add(_colour(rng, 50, 90), rng.normal(0, 22, (7, 7, 1))).clip(0, 255)
    image = Image.fromarray(stains.astype(np.uint8)).resize((SIZE, SIZE))
    corners = np.array([0, 0, 0, SIZE, SIZE, SIZE, SIZE, 0]) + rng.uniform(-30, 30, 8)
    chalk = _stencil(symbol, rng, turn=40).transform(image.size, Image.Transform.QUAD, corners)
    image.paste(_colour(rng, 150, 200), mask=chalk.filter(ImageFilter.GaussianBlur(1.5)))
    grainy = np.asarray(image) + rng.normal(0, 10, (SIZE, SIZE, 1))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))


def _stencil(text: str, rng: np.random.Generator, turn: float) -> Image.Image:
    file = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    font = ImageFont.truetype(file, rng.uniform(140, 220) / max(1, 0.65 * len(text)))
    mask = Image.new("L", (SIZE, SIZE))
    x, y = rng.uniform(0.42, 0.58, 2) * SIZE
    ImageDraw.Draw(mask).text((x, y), text, 255, font, "mm")
    return mask.rotate(rng.uniform(-turn, turn), Image.Resampling.BICUBIC)


def _colour(rng: np.random.Generator, low: int, high: int) -> tuple[int, ...]:
    return tuple(rng.integers(low, high, 3).tolist())


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)
