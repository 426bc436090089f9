"""The whole job as it is done today: DINOv2 in PyTorch, cleanlab, and logistic regression.

python -m benchmarks.torch_job TASK MODEL IMAGE_SIZE SHOTS

It prints its accuracy, and how long the encoder took, as JSON. It does not import JAX.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import Dinov2Model

from benchmarks import cleanlab_baseline as baseline
from fopro_jax.cpu import reuse_freed_memory

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
_PIXELS_PER_BATCH = (128 if ON_GPU else 4) * 224**2


class Photos(torch.utils.data.Dataset):
    def __init__(self, files, size):
        self.files, self.size = files, size

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = ImageOps.fit(Image.open(self.files[index]).convert("RGB"), (self.size, self.size))
        return ((np.asarray(image, np.float32) / 255 - _MEAN) / _STD).transpose(2, 0, 1)


@torch.inference_mode()
def class_tokens(model, files, size):
    # On a CPU the encoder has every core, and workers would only take turns with it.
    workers = min(os.cpu_count(), 16) if ON_GPU else 0
    loader = torch.utils.data.DataLoader(
        Photos(files, size), _PIXELS_PER_BATCH // size**2, num_workers=workers, pin_memory=ON_GPU
    )
    with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
        tokens = [model(x.to(DEVICE, non_blocking=True)).pooler_output.clone() for x in loader]
    return torch.cat(tokens).float().cpu().numpy()


def main(task, weights, size, shots):
    model = Dinov2Model.from_pretrained(weights).to(DEVICE).eval()
    names, parts = sorted(folder.name for folder in (task / "web").iterdir()), []
    start = time.perf_counter()
    for part, most in ("web", None), ("real", shots), ("test", None):
        files = [file for name in names for file in sorted((task / part / name).glob("*"))[:most]]
        labels = np.array([names.index(file.parent.name) for file in files])
        parts.append(baseline.Labelled(class_tokens(model, files, size), labels))
    encoder_seconds = time.perf_counter() - start
    web, trusted, test = baseline.standardise(*parts)
    flagged, _ = baseline.find_wrong_files(web, seed=0)
    accuracy = baseline.accuracy(web, ~flagged, trusted, test)
    print(json.dumps({"accuracy": accuracy, "encoder_seconds": encoder_seconds}))


if __name__ == "__main__":
    reuse_freed_memory()
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
