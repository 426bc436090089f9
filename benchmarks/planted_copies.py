"""How many resized and recompressed copies the search finds, and what else it groups.

    python benchmarks/planted_copies.py TASK --sheet groups.png

TASK holds web/ and test/. The sheet shows the groups that were there before planting.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image

from fopro_jax.data.images import decode_image
from fopro_jax.data.sources import open_images
from fopro_jax.review.duplicates import NO_GROUP, SKETCH, group_copies, sketch

PLANTED, SCALES, QUALITIES = 500, (0.5, 0.6, 0.75, 0.9, 1, 1.5), (40, 50, 60, 75, 90)
_CELL, _COLUMNS = 100, 16


def plant(data: bytes, rng: np.random.Generator) -> bytes:
    image, scale, stream = decode_image(data), rng.choice(SCALES), io.BytesIO()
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--sheet", type=Path)
    args, rng = parser.parse_args(), np.random.default_rng(1)
    sets = [open_images(args.task / name) for name in ("web", "test")]
    files = [images.read(row) for images in sets for row in range(len(images))]
    originals = rng.choice(len(files), PLANTED, replace=False)
    planted = [plant(files[row], rng) for row in originals]
    sketches = np.frombuffer(b"".join(map(sketch, files + planted)), SKETCH)

    before, after = group_copies(sketches[: len(files)]), group_copies(sketches)
    found = (after[len(files) :] == after[originals]) & (after[originals] != NO_GROUP)
    groups = [np.flatnonzero(before == leader) for leader in np.unique(before[before != NO_GROUP])]
    print(f"{len(files):,} images. Planted copies found: {found.mean():.1%}.")
    print(f"Groups before planting: {len(groups)}, of {sum(map(len, groups))} files.")
    if args.sheet and groups:
        draw_sheet(files, groups, args.sheet)


if __name__ == "__main__":
    main()
