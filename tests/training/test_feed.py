import jax
import numpy as np
import pytest
from PIL import Image

from fopro_jax.config import load_config
from fopro_jax.data.roster import Roster
from fopro_jax.data.sources import open_source
from fopro_jax.training import feed as module
from fopro_jax.training.devices import Devices
from fopro_jax.training.inputs import ImageInputs
from fopro_jax.webly.sampler import Sampler


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_depends_on_its_step_and_seed_however_it_is_loaded(tmp_path, workers, monkeypatch):
    rng, size, seed = np.random.default_rng(0), 37, 5
    for number in range(50):
        (folder := tmp_path / "aé"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).save(
            folder / f"{number}.png"
        )
    images = open_source(tmp_path)
    roster = Roster.create(images.labels, images.labels[:4], 2)
    inputs = ImageInputs((images, images.take(range(4))), 8, load_config("default").views)
    sampler = Sampler(roster, size, 0.2, seed, epoch_share=0.5, epoch_steps=2)
    feed = module.Feed(
        inputs=inputs, roster=roster, sampler=sampler, devices=Devices(), batch_size=size, seed=seed
    )
    monkeypatch.setenv("FOPRO_WORKERS", str(workers))

    with feed.batches(3, 7, strong=True) as batches:
        for step, batch in zip(range(3, 7), jax.device_get(list(batches)), strict=True):
            seeds = np.random.default_rng([seed, 2, step]).integers(2**62, size=size)
            whole = inputs.random(sampler.rows(step), seeds, strong=True)
            for name in "rows", "weak", "strong":
                np.testing.assert_array_equal(getattr(batch, name)[:size], getattr(whole, name))
            assert batch.valid.tolist() == [True] * size + [False] * (-size % jax.device_count())
    pixels, readable = feed.survey(lambda state, batch: batch.weak, None)
    np.testing.assert_array_equal(pixels, inputs.fixed(np.arange(54)).weak)
    assert readable.all()
