import json
import os
import subprocess
import sys

import numpy as np

from fopro_jax.config import load_config
from fopro_jax.data.sources import open_images
from fopro_jax.jobs.train import train
from fopro_jax.studies.truth import score_cleaning


def test_fopro_beats_plain_training_in_the_demo(tmp_path):
    """With a user's compiler settings and one device, and with the hub out of reach."""
    ours = ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")
    environment = {key: value for key, value in os.environ.items() if key not in ours}
    command = [sys.executable, "-m", "fopro_jax", "demo", f"--workdir={tmp_path}"]
    done = subprocess.run(
        command,
        env=environment | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    fopro, plain = (
        json.loads((run / "metrics.json").read_text()) for run in (tmp_path, tmp_path / "plain")
    )
    assert fopro["steps"] == plain["steps"]
    assert fopro["test_accuracy"] > plain["test_accuracy"] + 0.02
    assert f"{fopro['test_accuracy']:.1%}" in done.stdout
    assert score_cleaning(tmp_path / "labels.csv", tmp_path / "digits/truth.csv")["f1"] > 0.8


def test_the_default_recipe_on_real_photos_with_a_bad_query(shared, download, tmp_path):
    download("facebook/dinov2-small")
    root = shared("office31")
    names = ("bike", "keyboard", "mug", "stapler")
    web, real, test = (
        images.take(np.isin(images.class_names, names)[images.labels]).with_classes(names)
        for images in (open_images(root / split) for split in ("web", "real", "test"))
    )
    config = load_config("light", {"image_size": 112})
    metrics = train(web, real, test, shots=4, workdir=tmp_path / "run", config=config)
    lines = (root / "truth.csv").read_text().splitlines()
    (tmp_path / "truth.csv").write_text(
        "\n".join([lines[0], *(line for line in lines if line.split("/")[0] in names)])
    )
    cleaning = score_cleaning(tmp_path / "run/labels.csv", tmp_path / "truth.csv")
    assert metrics["test_accuracy"] > 0.9
    assert cleaning["bad_query_flagged"] > 0.8 and cleaning["clean_flagged"] < 0.1
