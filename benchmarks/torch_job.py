"""The whole job as it is done today: SigLIP 2 in PyTorch, cleanlab, and a logistic regression.

python -m benchmarks.torch_job TASK MODEL SHOTS FEATURES.npz

It prints its accuracy. It keeps its features in the last file, and a rerun that finds them there
does not even import PyTorch.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cleanlab_baseline as baseline
from fopro_jax.cpu import reuse_freed_memory, usable_cores


class Photos:
    """What SigLIP's image processor does, without its overhead."""

    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR), np.float32)
        return (pixels / 127.5 - 1).transpose(2, 0, 1)


def encode(files, weights):
    import torch
    from transformers import SiglipVisionModel

    from benchmarks.torch_encoders import fastest_dtype

    on_gpu = torch.cuda.is_available()
    device, dtype = "cuda" if on_gpu else "cpu", fastest_dtype()
    model = SiglipVisionModel.from_pretrained(weights, dtype=dtype).to(device)
    # On a CPU the encoder has every core, and workers would only take turns with it.
    batch, workers = (128, usable_cores(16)) if on_gpu else (8, 0)
    loader = torch.utils.data.DataLoader(
        Photos(files), batch, num_workers=workers, pin_memory=on_gpu
    )
    with torch.inference_mode():
        batches = (x.to(device, dtype, non_blocking=True) for x in loader)
        return torch.cat([model(x).pooler_output for x in batches]).float().cpu().numpy()


def main(task, weights, shots, kept):
    names = sorted(folder.name for folder in (task / "web").iterdir())
    parts = [
        [file for name in names for file in sorted((task / part / name).glob("*"))[:most]]
        for part, most in (("web", None), ("real", shots), ("test", None))
    ]
    if not kept.exists():
        features = encode([file for files in parts for file in files], weights)
        np.savez(kept, *np.split(features, np.cumsum([len(files) for files in parts[:-1]])))
    labelled = (
        baseline.Labelled(features, np.array([names.index(file.parent.name) for file in files]))
        for features, files in zip(np.load(kept).values(), parts, strict=True)
    )
    web, trusted, test = baseline.standardise(*labelled)
    flagged, _ = baseline.find_wrong_files(web, seed=0)
    print(baseline.regression(web, ~flagged, trusted, strength=10, shot_weight=10).score(*test))


if __name__ == "__main__":
    reuse_freed_memory()
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
