"""A web task made offline: printed digits with wrong labels and junk, and handwritten real ones.

The fonts come with Matplotlib. The handwriting is the UCI optical digits set (Alpaydin and
Kaynak, 1998), which comes with scikit-learn.
"""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_digits

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SIZE = 32
WEB_PER_CLASS, REAL_PER_CLASS = 200, 16
WRONG_SHARE, JUNK_SHARE = 0.25, 0.1
_FONTS = ("DejaVuS*[!y].ttf", "STIXGeneral*.ttf", "cm[brt]*10.ttf", "cmss10.ttf")
_JUNK = "#%&?@*+=<>KMWXHNRkmwx"


def write_digits(root: Path, rng: np.random.Generator) -> list[tuple[str, str, str, str]]:
    """Returns each web file's path, given label, true label and kind."""
    truth = _write_web(root / "web", rng)
    _write_handwritten(root, rng)
    return truth


def _write_web(web: Path, rng: np.random.Generator) -> list[tuple[str, str, str, str]]:
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(file, 48) for glob in _FONTS for file in sorted(folder.glob(glob))]
    truth = []
    for given, name in enumerate(NAMES):
        for index in range(WEB_PER_CLASS):
            chance, font = rng.random(), fonts[rng.integers(len(fonts))]
            if chance < JUNK_SHARE:
                text, true_name, kind = _JUNK[rng.integers(len(_JUNK))], "", "junk"
            elif chance < JUNK_SHARE + WRONG_SHARE:
                digit = (given + int(rng.integers(1, 10))) % 10
                text, true_name, kind = str(digit), NAMES[digit], "flip"
            else:
                text, true_name, kind = str(given), name, "clean"
            path = f"{name}/{index:03d}.png"
            _save(_print(text, font, rng), web / path)
            truth.append((path, name, true_name, kind))
    return truth


def _print(text: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    """One character, a little turned, filling most of a square. Ink is white."""
    canvas = Image.new("L", (96, 96))
    ImageDraw.Draw(canvas).text((48, 48), text, 255, font, "mm", stroke_width=int(rng.integers(3)))
    canvas = canvas.rotate(rng.uniform(-15, 15), Image.Resampling.BICUBIC)
    return ImageOps.pad(canvas.crop(canvas.getbbox()), (SIZE, SIZE))


def _write_handwritten(root: Path, rng: np.random.Generator) -> None:
    digits = load_digits()
    for digit, name in enumerate(NAMES):
        for index, pixels in enumerate(rng.permutation(digits.images[digits.target == digit])):
            image = Image.fromarray((pixels * 255 / 16).astype(np.uint8))
            split = "real" if index < REAL_PER_CLASS else "test"
            image = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC)
            _save(image, root / split / name / f"{index:03d}.png")


def _save(ink: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageOps.invert(ink).save(path)
