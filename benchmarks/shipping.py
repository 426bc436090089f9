"""The size of each ONNX export, its accuracy, and its time for one photo in ONNX Runtime.

    python -m benchmarks.shipping RUN --test TEST --keep FOLDER
    python -m benchmarks.shipping RUN --keep FOLDER              # Size and time only.

Exports that FOLDER already holds are used again. The time is the median CPU time for a 640 x 480
photo on one thread, with the session open. `--timm` times the peer of `mobile`, and needs timm.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

import fopro_jax as fopro
from benchmarks.tasks import header, row
from fopro_jax.data.sources import open_images
from fopro_jax.model.export import SIZES
from fopro_jax.model.to_onnx.samples import painted


def seconds_per_photo(session, prepare=np.asarray, repeats=19):
    photo, times = Image.fromarray(painted(480, 640, 0)), []
    for _ in range(1 + repeats):
        start = time.process_time()
        session.run(None, {"images": np.asarray(prepare(photo))[None]})
        times.append(time.process_time() - start)
    return np.median(times[1:])


def timm_seconds(file, options):
    """MobileNetV3 as PyTorch exports it, after timm's own resizing."""
    import timm
    import torch

    torch.set_num_threads(1)
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), file, input_names=["images"])
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return seconds_per_photo(onnxruntime.InferenceSession(file, options), prepare)


def accuracy_and_unknown(session, folder):
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    test, outcomes = open_images(folder), []
    for place, label in enumerate(test.labels):
        photo = ImageOps.exif_transpose(Image.open(test.file(place))).convert("RGB")
        probabilities, unknown = session.run(None, {"images": np.asarray(photo)[None]})
        outcomes.append((names[probabilities.argmax()] == test.class_names[label], unknown[0]))
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the exports")
    parser.add_argument("--test", type=Path, help="class folders")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--timm", action="store_true")
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    header("Size", "MB", "Seconds", *(("Accuracy", "Unknown") if args.test else ()))
    for size in args.sizes:
        file = args.keep / f"{args.run.resolve().name}_{size}.onnx"
        if not file.exists():
            fopro.load(args.run).export(file, size=size)
        session = onnxruntime.InferenceSession(file, options)
        seconds = seconds_per_photo(session)
        shares = accuracy_and_unknown(session, args.test) if args.test else ()
        megabytes = f"{file.stat().st_size / 1e6:.1f}"
        row(size, megabytes, f"{seconds:.2g}", *(f"{100 * share:.1f}" for share in shares))
    if args.timm:
        row("timm", "", f"{timm_seconds(args.keep / 'timm.onnx', options):.2g}")
