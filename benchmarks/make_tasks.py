"""Builds two more tasks for accuracy.py, with other kinds of gap.

    python benchmarks/make_tasks.py PHOTOS OUT

digits: printed digits are the web and handwritten ones are real.
night: PHOTOS, a folder of at least 50 class folders of 30 photos, is the web; the real photos are
others of the same classes as a cheap camera sees them at night. Its folders are small, and its
junk and bad queries come from the same source as the classes, so style does not give them away.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fopro_jax.data.images import decode_image
from fopro_jax.data.sources import open_images
from fopro_jax.formats.tables import write_csv
from fopro_jax.studies.samples import write_sample

CLASSES, BAD_QUERIES = 40, 3
REAL, TEST = 4, 8
FLIP_SHARE, JUNK_PER_CLASS = 0.2, 2
DIGITS_TESTED_PER_CLASS = 50


def at_night(image: Image.Image, rng: np.random.Generator) -> bytes:
    grey = np.asarray(image.convert("L").filter(ImageFilter.GaussianBlur(0.7))) / 255
    dim = 0.5 * grey**1.3 + rng.normal(0, 0.015, grey.shape)
    tinted = dim.clip(0, 1)[..., None] * [0.7, 1.0, 0.7]
    stream = io.BytesIO()
    Image.fromarray((255 * tinted).astype(np.uint8)).save(stream, "JPEG", quality=60)
    return stream.getvalue()


def write_night(photos: Path, root: Path) -> None:
    images, rng = open_images(photos), np.random.default_rng(0)
    order = rng.permutation(len(images.class_names))
    names = [images.class_names[label] for label in order[:CLASSES]]
    rows = [rng.permutation(np.flatnonzero(images.labels == label)).tolist() for label in order]
    junk = iter(rng.permutation(np.concatenate(rows[CLASSES + BAD_QUERIES :])).tolist())
    truth = []

    def write(path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def scrape(row: int, given: str, true: str, kind: str) -> None:
        truth.append((f"{given}/{row}.jpg", given, true, kind))
        write(root / "web" / truth[-1][0], images.read(row))

    for label, name in enumerate(names):
        for place, row in enumerate(rows[label]):
            if place < REAL + TEST:
                file = root / ("real" if place < REAL else "test") / name / f"{place:02d}.jpg"
                write(file, at_night(decode_image(images.read(row)), rng))
            elif rng.random() < FLIP_SHARE:
                scrape(row, names[(label + rng.integers(1, CLASSES)) % CLASSES], name, "flip")
            else:
                scrape(row, name, name, "clean")
        for _ in range(JUNK_PER_CLASS):
            scrape(next(junk), name, "", "junk")
        for row in rows[CLASSES + label] if label < BAD_QUERIES else []:
            scrape(row, name, "", "bad_query")
    with (root / "truth.csv").open("w", newline="", encoding="utf-8") as stream:
        write_csv(stream, ("path", "given_label", "true_label", "kind"), truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    write_sample(args.out / "digits", "digits")
    for folder in (args.out / "digits" / "test").iterdir():
        for file in sorted(folder.iterdir())[DIGITS_TESTED_PER_CLASS:]:
            file.unlink()
    write_night(args.photos, args.out / "night")
