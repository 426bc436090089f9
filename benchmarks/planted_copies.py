"""How many copies of each kind the search and a model's fingerprints find, and what else.

    python benchmarks/planted_copies.py TASK --sheet groups.png

TASK holds web/ and test/. The sheet shows the groups that were there before planting.
"""

import argparse
import io
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from fopro_jax.copies.fingerprints import are_copies, fingerprints
from fopro_jax.copies.search import NO_GROUP, group_copies
from fopro_jax.copies.sketches import SKETCH, sketch
from fopro_jax.data.images import decode_image
from fopro_jax.data.picture import Picture
from fopro_jax.data.sources import open_images

PER_KIND, SCALES, QUALITIES = 100, (0.5, 0.6, 0.75, 0.9, 1, 1.5), (40, 50, 60, 75, 90)
_TEXTS = ("example.com", "STOCK PHOTO", "(c) A. Person 2020", "Best price today")
_CELL, _COLUMNS = 100, 20


def mirrored(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image)


def turned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.rotate(90 * rng.integers(1, 4), expand=True)


def tilted(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """By 2 to 15 degrees either way, with black corners."""
    return image.rotate(rng.uniform(2, 15) * rng.choice([-1, 1]), Image.Resampling.BILINEAR)


def brightened(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Or darkened, by a factor of 1.05 to 1.3."""
    return ImageEnhance.Brightness(image).enhance(rng.uniform(1.05, 1.3) ** rng.choice([-1, 1]))


def cropped(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """To between 60% and 95% of the area, of any shape and at any place."""
    area, split = rng.uniform(0.6, 0.95), rng.random()
    size = np.array(image.size) * area ** np.array([split, 1 - split])
    corner = (image.size - size) * rng.random(2)
    return image.crop((*corner, *(corner + size)))


def bordered(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """By 3% to 15% on two sides or on all four."""
    widths = np.array(image.size) * rng.uniform(0.03, 0.15) * rng.choice([(1, 1), (0, 1), (1, 0)])
    colour = str(rng.choice(["white", "black", "tan"]))
    return ImageOps.expand(image, tuple(np.ceil(widths).astype(int).tolist()), colour)


def watermarked(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With a line of translucent text, level or slanted, in the middle or anywhere else."""
    ink, share = Image.new("L", image.size), rng.uniform(0.3, 0.8)
    x, y = (
        (0.5, 0.5) if rng.random() < 0.5 else rng.uniform((share / 2, 0.05), (1 - share / 2, 0.95))
    )
    _write(ink, (x, y), share, round(255 * rng.uniform(0.3, 0.9)), rng)
    marked = image.copy()
    marked.paste(str(rng.choice(["white", "black"])), mask=ink.rotate(rng.choice([0, 0, 30])))
    return marked


def captioned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With a bar of text at the top or bottom, over the picture or added to it."""
    paper, ink = rng.permutation(["white", "black"]).tolist()
    bar = Image.new("RGB", (image.width, round(image.height * rng.uniform(0.08, 0.18))), paper)
    _write(bar, (0.5, 0.5), rng.uniform(0.4, 0.8), ink, rng)
    added, is_on_top = bar.height * int(rng.integers(2)), rng.random() < 0.5
    framed = ImageOps.expand(image, (0, added, 0, 0) if is_on_top else (0, 0, 0, added))
    framed.paste(bar, (0, 0 if is_on_top else framed.height - bar.height))
    return framed


KINDS = {
    "resized": (),
    **{
        edit.__name__: (edit,)
        for edit in (mirrored, turned, cropped, bordered, watermarked, captioned)
    },
    "mirrored, cropped and watermarked": (mirrored, cropped, watermarked),
    "tilted": (tilted,),
    "brightened": (brightened,),
}


def plant(data: bytes, kind: str, rng: np.random.Generator) -> bytes:
    """A copy of this kind, which is also resized and saved again."""
    image, scale, stream = decode_image(data), rng.choice(SCALES), io.BytesIO()
    for edit in KINDS[kind]:
        image = edit(image, rng)
    resample = rng.choice([Image.Resampling[name] for name in ("BILINEAR", "BICUBIC", "LANCZOS")])
    image = image.resize((round(image.width * scale), round(image.height * scale)), int(resample))
    image.save(stream, rng.choice(["JPEG", "WEBP"]), quality=int(rng.choice(QUALITIES)))
    return stream.getvalue()


def draw_sheet(files: list[bytes], groups: list[np.ndarray], path: Path) -> None:
    rows = np.concatenate([[*group, NO_GROUP] for group in groups])
    sheet = Image.new("RGB", (_COLUMNS * _CELL, -(-len(rows) // _COLUMNS) * _CELL), "grey")
    for place in np.flatnonzero(rows != NO_GROUP).tolist():
        picture = decode_image(files[rows[place]]).resize((_CELL - 2, _CELL - 2))
        sheet.paste(picture, (place % _COLUMNS * _CELL, place // _COLUMNS * _CELL))
    sheet.save(path)


def _write(
    image: Image.Image,
    at: tuple[float, float],
    share: float,
    ink: int | str,
    rng: np.random.Generator,
) -> None:
    """Text that takes `share` of the width, centred at these shares of the sides."""
    text = str(rng.choice(_TEXTS))
    size = 100 * share * image.width / ImageFont.load_default(100).getlength(text)
    place = at[0] * image.width, at[1] * image.height
    ImageDraw.Draw(image).text(place, text, ink, ImageFont.load_default(max(size, 2)), anchor="mm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng, sets = (
        np.random.default_rng(args.seed),
        [open_images(args.task / s) for s in ("web", "test")],
    )
    files = [images.read(row) for images in sets for row in range(len(images))]
    originals = rng.choice(len(files), (len(KINDS), PER_KIND), replace=False)
    planted = [
        plant(files[row], kind, rng)
        for kind, rows in zip(KINDS, originals, strict=True)
        for row in rows
    ]
    start = time.process_time()
    sketches = np.frombuffer(b"".join(sketch(Picture(file)) for file in files + planted), SKETCH)
    sketched = time.process_time()
    before = group_copies(sketches[: len(files)])
    print(
        f"{len(files):,} images. CPU time: {1000 * (sketched - start) / len(sketches):.1f} ms "
        f"a sketch, {time.process_time() - sketched:.1f} s to group."
    )
    after = group_copies(sketches)
    leaders = after[len(files) :].reshape(originals.shape)
    found = (leaders == after[originals]) & (leaders != NO_GROUP)
    known = fingerprints(sketches[: len(files)])
    recalled = are_copies(sketches[len(files) :], known).reshape(originals.shape)
    for kind, by_search, by_model in zip(KINDS, found, recalled, strict=True):
        print(f"Found, {kind}: {by_search.mean():.0%}; by fingerprints: {by_model.mean():.0%}")
    matched = are_copies(sketches[len(sets[0]) : len(files)], known[: len(sets[0])])
    print(f"Test photos that match a web file's fingerprint: {matched.sum()}")
    groups = [np.flatnonzero(before == leader) for leader in np.unique(before[before != NO_GROUP])]
    print(f"Groups before planting: {len(groups)}, of {sum(map(len, groups))} files.")
    if args.sheet and groups:
        draw_sheet(files, groups, args.sheet)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # A cached answer would spoil the timing.
        os.environ["XDG_CACHE_HOME"] = cache
        main()
