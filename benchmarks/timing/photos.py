"""Generated JPEGs, all distinct, that cost about what photos do to decode."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

ORDINARY = (500, 375)
CLASSES, TASK_SIZE, TASK_COUNTS = 10, (160, 160), {"web": 3000, "real": 40, "test": 200}
_NAMES = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_WRONG_SHARE = 0.2


def photo(size, label, seed):
    """The broad shapes of its class, under finer detail of its own."""
    own, shared = np.random.default_rng(seed), np.random.default_rng(label)
    shapes = 0.7 * shared.integers(256, size=(4, 4, 3)) + own.integers(77, size=(4, 4, 3))
    image = Image.fromarray(shapes.astype(np.uint8))
    for cell, weight in (32, 0.3), (2, 0.2):
        detail = own.integers(256, size=(size[1] // cell, size[0] // cell, 3), dtype=np.uint8)
        detail = Image.fromarray(detail)
        image = Image.blend(image.resize(detail.size, Image.Resampling.BILINEAR), detail, weight)
    stream = io.BytesIO()
    image.resize(size, Image.Resampling.BILINEAR).save(stream, "JPEG", quality=85)
    return stream.getvalue()


def write_folders(root, count, size=ORDINARY, wrong_share=0.0):
    def write(index):
        rng = np.random.default_rng([index, *root.name.encode()])
        label = rng.integers(CLASSES) if rng.random() < wrong_share else index % CLASSES
        (root / _NAMES[index % CLASSES] / f"{index}.jpg").write_bytes(photo(size, label, rng))

    for name in _NAMES:
        (root / name).mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))
    return root


def write_task(root, scale=1):
    """web/, real/ and test/, with `scale` times the images of TASK_COUNTS."""
    for part, count in TASK_COUNTS.items():
        write_folders(root / part, scale * count, TASK_SIZE, _WRONG_SHARE * (part == "web"))
    return root
