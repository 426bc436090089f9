import numpy as np
import pytest
from PIL import Image

from fopro_jax.cli.main import main
from fopro_jax.config import load_config
from fopro_jax.encoders.names import embed_names
from fopro_jax.formats.feature_files import load_features
from fopro_jax.jobs.extract import extract_features
from fopro_jax.jobs.settings import plan_run

TINY = ["--config=mini_imagenet:convnet", "--config.image_size=8"]


def draw(root, *folders, images=2):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for index in range(images):
            pixels = np.random.default_rng([number, index]).integers(256, size=(8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"{index}.png")
    return str(root)


def test_conv4_gives_the_stored_features_and_the_names_get_vectors(shared, download, tmp_path):
    download("google/siglip2-base-patch16-224")
    sample = shared("mini_imagenet_sample")
    rows = [f"{file},{file.parent.name}\n" for file in sorted(sample.glob("test/*/*.jpg"))[::150]]
    (tmp_path / "list.csv").write_text("path,label\n" + "".join(rows))
    weights = {"encoder.weights": shared("mini_imagenet_conv4.pth")}
    found = extract_features(
        tmp_path / "list.csv",
        tmp_path / "out.npz",
        config=load_config("mini_imagenet:conv4", weights),
        names=sample / "classes.csv",
    )
    stored = load_features(shared("mini_imagenet_conv4.npz")).split("test")
    gaps = np.abs(found.features[:, None] - stored.features).max(-1)
    assert gaps.min(1).max() < 0.02
    names = embed_names([stored.class_names[label] for label in stored.labels[gaps.argmin(1)]])
    np.testing.assert_allclose(found.name_embeddings[found.labels], names, atol=1e-5)
    assert load_features(tmp_path / "out.npz").name_encoder == "siglip2_base"


def test_split_folders_with_a_broken_file(tmp_path, capsys):
    images = draw(tmp_path / "images", "test/5", "Validation/3", "train/1", "train/2")
    (tmp_path / "images/train/2/0.png").write_text("<html>")
    assert main(["extract", images, "--output", str(tmp_path / "new/out.npz"), *TINY]) == 0
    found = load_features(tmp_path / "new/out.npz")
    assert found.class_names == ("1", "2", "3", "5")
    assert found.class_splits == ("train", "train", "val", "test")
    assert found.labels.tolist() == [0, 0, 1, 2, 2, 3, 3]
    assert found.name_embeddings is found.name_encoder is None
    assert "skipping 2/0.png" in capsys.readouterr().err


def test_a_class_called_train_is_not_a_split(tmp_path):
    images = draw(tmp_path / "images", "train/bing", "train/google", "01", "02")
    assert main(["extract", images, "--output", str(tmp_path / "out.npz"), *TINY]) == 0
    assert load_features(tmp_path / "out.npz").class_splits == ("test",) * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["images", "--output=out.npz"], "both have 'Cat'"),
        (["images/train", "--output=out.csv"], "ends in .npz"),
        (["--output=out.npz"], "Give either DIR"),
        (["images/train", "--output=out.npz", "--run=images"], "not a run folder"),
        (["images/train", "--output=out.npz", "--run=run", *TINY], "Leave out --config or --run"),
        (["--train=images/train", "--output=out.npz", *TINY], "no readable image of 'dog'"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, monkeypatch, capsys, options, message):
    draw(tmp_path / "images", "train/cat", "train/dog", "test/Cat", images=1)
    (tmp_path / "images/train/dog/0.png").write_text("<html>")
    monkeypatch.chdir(tmp_path)
    assert main(["extract", *options]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize("name", ["mini_imagenet", "tiered_imagenet:wrn28_10", "cross_domain"])
def test_the_encoder_configs_are_valid(name):
    config = load_config(name)
    plan_run(config)
    assert (config.encoder.weights, config.encoder.trained_share) == ("random", 1)


def test_a_pretrained_run_extracts_with_its_own_encoder(tmp_path):
    images, run = draw(tmp_path / "images", "1", "2", images=4), str(tmp_path / "run")
    settings = ["method=meta_baseline", "epochs=2,0,0,2", "batch_size=8", "views.weak.ops=()"]
    options = [*TINY, *(f"--config.{setting}" for setting in settings)]
    assert main(["train", "--web", images, "--workdir", run, *options]) == 0
    trained = extract_features(images, tmp_path / "trained.npz", run=run)
    config = load_config("mini_imagenet:convnet", {"image_size": 8})
    untrained = extract_features(images, tmp_path / "untrained.npz", config=config)
    assert trained.features.shape == untrained.features.shape == (8, 128)
    assert not np.allclose(trained.features, untrained.features, atol=0.01)
