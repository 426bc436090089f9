"""The row for a warm `predict` of one photo, beside the forward passes that it needs."""

import os
import statistics
import time
from unittest import mock

import numpy as np

import fopro_jax
from benchmarks.timing import photos
from benchmarks.timing.race import show

_PHOTOS_PER_TURN = 4
_ENCODERS = {"default": "siglip2_base=random,encoder", "light": "encoder"}


def compare(scratch, turns):
    for label in range(2):
        (folder := scratch / "web" / f"class_{label}").mkdir(parents=True)
        for index in range(3):
            (folder / f"{index}.jpg").write_bytes(photos.photo(photos.ORDINARY, label, index))
    files = sorted(photos.write_folders(scratch / "new", 1 + turns * _PHOTOS_PER_TURN).glob("*/*"))
    rows = []
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(scratch / "cache")):
        for name, encoders in _ENCODERS.items():
            changes = {"encoders": encoders, "encoder.weights": "random"}
            config = fopro_jax.load_config(name, changes)
            fopro_jax.train(scratch / "web", workdir=scratch / name, config=config)
            passes, whole = time_predict(fopro_jax.load(scratch / name), files)
            on_top = f"{whole / passes - 1:+.0%}"
            rows.append([name, f"{1000 * passes:.1f}", f"{1000 * whole:.1f}", on_top])
    show(
        "A warm predict of one new 500 x 375 JPEG, with random weights, in ms.",
        ["Model", "Forward passes", "predict", "On top"],
        rows,
    )


def time_predict(classifier, files, clock=time.perf_counter):
    """The medians of the passes alone, each encoder's views in one call, and of `predict`."""
    calls = []
    for one in classifier.model.encoders:
        shape = len(one.views), one.image_size, one.image_size, 3
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        calls.append((one.runner(len(pixels)), pixels))
    times = []
    for file in files:
        start = clock()
        for run, pixels in calls:
            run(pixels)
        middle = clock()
        classifier.predict(file)
        times.append((middle - start, clock() - middle))
    return map(statistics.median, zip(*times[1:], strict=True))
