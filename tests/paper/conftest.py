"""A few real photos, laid out as the FoPro authors' datasets are."""

import functools
import json
import struct

import pytest

from fopro_jax.cli.main import main
from fopro_jax.data.records import masked_checksum

SHRUNK = {
    "encoder.name": "convnet",
    "encoder.weights": "random",
    "encoder.group_size": 5,
    "image_size": 8,
    "batch_size": 10,
    "epochs": (1, 1, 1, 1),
    "optimizer.warmup_epochs": 1,
    "fopro.queue_length": 16,
    "fopro.hidden_width": 0,
}
# Tracing takes the time, so one preset meets its augmentations here, and one trains a block with
# shuffled batch norm. The others train their heads, and are traced whole at full size.
TRAINED_SHARE = {"web_bird": 1, "google500": 0.25}
COUNTS = {"web": 5, "real": 2, "test": 3}


@pytest.fixture(scope="session")
def photos(shared):
    """photos[split] lists (label, bytes) for six classes. One web and one test file are broken."""
    root, splits = shared("office31"), {}
    for split, count in COUNTS.items():
        folders = sorted((root / split).iterdir())[:6]
        splits[split] = [
            (label, file.read_bytes())
            for label, folder in enumerate(folders)
            for file in sorted(folder.iterdir())[:count]
        ] + [(0, b"not an image")] * (split != "real")
    return splits


@pytest.fixture(scope="session")
def webfg(photos, tmp_path_factory):
    """The arguments for class folders, with shots in a list of `path@class`."""
    root, lines = tmp_path_factory.mktemp("web-bird"), []
    for split, folder in {"web": "train", "test": "val", "real": "images"}.items():
        for index, (label, data) in enumerate(photos[split]):
            name = f"{label + 1:03}.Kind {label}"
            path = root / folder / ("" if split == "real" else name) / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            lines += [f"{path.name}@{name}\n"] * (split == "real")
    (root / "fewshot_2_shot.txt").write_text("".join(lines))
    paths = {"web": "train", "test": "val", "real": "fewshot_2_shot.txt", "real-root": "images"}
    return [f"--{flag}={root / path}" for flag, path in paths.items()]


@pytest.fixture(scope="session")
def webvision(photos, tmp_path_factory):
    """The arguments for lists of `shard@offset`. Each set has its own root and the same shard."""
    from tensorflow_datasets.proto import tf_example_pb2

    root, arguments = tmp_path_factory.mktemp("webvision"), []
    for split, images in photos.items():
        shard, lines = b"", []
        for label, data in images:
            fields = {"conf_score": 1.0, "label": label, "sample_weight": 1 + label / 4}
            target = label if split == "test" else json.dumps(fields)
            lines.append(f"00000-of-00064.tfrecord@{len(shard)} {target}\n")
            example = tf_example_pb2.Example()
            example.features.feature["image"].bytes_list.value.append(data)
            payload = example.SerializeToString()
            length = struct.pack("<Q", len(payload))
            shard += length + struct.pack("<I", masked_checksum(length)) + payload + bytes(4)
        (root / split).mkdir()
        (root / split / "00000-of-00064.tfrecord").write_bytes(shard)
        (root / f"{split}_tf.txt").write_text("".join(lines))
        arguments += [f"--{split}={root / split}_tf.txt", f"--{split}-root={root / split}"]
    return arguments


@pytest.fixture(scope="session")
def shrunk(webfg, webvision):
    """shrunk("web_bird:1") is that preset's arguments, with data in its own format."""

    def arguments(preset):
        data = webfg if preset.startswith("web_") else webvision
        settings = SHRUNK | {"encoder.trained_share": TRAINED_SHARE.get(preset.split(":")[0], 0)}
        return [f"--config={preset}", *data, *(f"--config.{k}={v}" for k, v in settings.items())]

    return arguments


@pytest.fixture(scope="session")
def preset_run(shrunk, tmp_path_factory):
    """preset_run("web_bird:1") is the folder of that shrunk preset's finished run."""

    @functools.cache
    def train(preset):
        run = tmp_path_factory.mktemp("run")
        assert main(["train", *shrunk(preset), f"--workdir={run}"]) == 0
        return run

    return train
