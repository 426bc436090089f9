"""What earlier versions stored keeps opening. Never regenerate a fixture: add the next format's.

The run in `format_1` is a frozen random ConvNet on three classes of generated colour patches.
"""

import json
import shutil
from pathlib import Path

import pytest

import fopro_jax as fopro
from fopro_jax.data.sources import open_images
from fopro_jax.jobs.export_cleaned import read_cleaned
from fopro_jax.jobs.run_folder import claim
from fopro_jax.review.corrections import read_corrections
from fopro_jax.training.checkpoints import latest_params

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"


def test_a_format_1_run_opens_whole():
    run, photos = STORED / "run", STORED / "photos"
    answers = fopro.load(run).predict(photos, unknown=False)
    assert [one.label for one in answers] == ["blue", "green", "red"]
    assert latest_params(run / "checkpoints")["classifier"]["kernel"].shape == (128, 3)
    assert len(read_cleaned(run)) == 23
    corrections = read_corrections(run / "corrections.csv", open_images(photos))
    assert corrections == {"red/0.png": ("outlier", "")}


def test_a_format_1_feature_file_opens():
    result = fopro.evaluate_fewshot(
        STORED / "features.npz", method="protonet", ways=3, queries=4, episodes=5
    )
    assert result.accuracy == 1


def test_a_later_format_is_refused_and_left_alone(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(fopro.FoproError, match="Upgrade"), claim(run, record, overwrite=True):
        pass
    assert (run / "model").is_dir()
