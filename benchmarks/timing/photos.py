"""Generated JPEGs, all distinct, that cost about what photos do to decode."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

ORDINARY = (500, 375)
# The classes, the size and the counts of the office31 task.
CLASSES, TASK_SIZE, TASK_COUNTS = 31, (160, 160), {"web": 3168, "real": 217, "test": 795}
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
        (root / f"class_{index % CLASSES}" / f"{index}.jpg").write_bytes(photo(size, label, rng))

    for label in range(CLASSES):
        (root / f"class_{label}").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(count)))
    return root


def write_task(root, scale=1):
    """web/, real/ and test/, with `scale` times as many images as office31."""
    for part, count in TASK_COUNTS.items():
        write_folders(root / part, scale * count, TASK_SIZE, _WRONG_SHARE * (part == "web"))
    return root
