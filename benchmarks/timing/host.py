"""The row for the host's work in the default job, with the networks replaced by nothing.

It is the difference between two jobs of different sizes, so that start-up does not count.
"""

import os
import sys
import time
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.timing import photos
from benchmarks.timing.race import show, time_command

_FILES = 1000, 5000


def measure(scratch):
    from benchmarks.timing.jobs import with_caches_in

    seconds = []
    for count in _FILES:
        web = photos.write_folders(scratch / f"{count}/web", count, wrong_share=0.2)
        command = [sys.executable, "-m", __name__, web, scratch / f"{count}/run"]
        before, wall = sum(os.times()[2:4]), time.perf_counter()
        time_command(command, with_caches_in(scratch / f"{count}/cache"))
        seconds.append([sum(os.times()[2:4]) - before, time.perf_counter() - wall])
    files, start = sorted(web.glob("*/*"))[::10], time.process_time()
    for file in files:
        np.asarray(Image.open(file).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))
    peer = (time.process_time() - start) / len(files)
    cpu, wall = np.diff(seconds, axis=0)[0] / np.diff(_FILES)
    show(
        "The host's work for one 500 x 375 JPEG, in ms.",
        ["CPU time", "Wall time", "To decode and resize it", "CPU time over that"],
        [[*(f"{1000 * x:.2f}" for x in (cpu, wall, peer)), f"{cpu / peer:.2f}x"]],
    )


def _no_network(encoder, size):
    """Some pixels stand for the features."""
    width, pixels = encoder.shape[-1], 3 * encoder._network[1] ** 2
    places = np.linspace(0, pixels - 1, width, dtype=int)
    return lambda inputs: (inputs.reshape(-1, pixels)[:, places] - 127.5).astype(encoder.dtype)


if __name__ == "__main__":
    from fopro_jax.cli.main import main
    from fopro_jax.features.frozen import FrozenEncoder

    random = "--config.encoders=siglip2_base=random,encoder", "--config.encoder.weights=random"
    sys.argv[1:] = "train", f"--web={sys.argv[1]}", f"--workdir={sys.argv[2]}", *random
    with mock.patch.object(FrozenEncoder, "runner", _no_network):
        sys.exit(main())
