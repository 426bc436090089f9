"""TFRecord lists and TFDS sets, all made here."""

import functools
import io
import itertools
import json
import pickle
import random
import shutil
import socket
import struct
import sys

import pytest
from PIL import Image

from fopro_jax.data.image_set import ImageSet
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.parallel import load_in_order
from fopro_jax.data.records import masked_checksum
from fopro_jax.data.sources import open_images
from fopro_jax.errors import FoproError


def field(number, content):
    """A protobuf field of under 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def example(**features):
    entries = (field(1, k.encode()) + field(2, field(1, field(1, v))) for k, v in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def record(payload):
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_checksum(length)) + payload + bytes(4)


@pytest.fixture(scope="module", autouse=True)
def offline():
    def refuse(*args, **kwargs):
        pytest.fail("reading data must not use the network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        patch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
        yield


@pytest.fixture
def shard_list(tmp_path):
    first, second = (record(example(filename=b"x", image=data)) for data in (b"one", b"two"))
    (tmp_path / "0.tfrecord").write_bytes(first + second)
    addresses = [f"0.tfrecord@{offset}" for offset in (len(first), 0, 13, 9999)] + ["1.tfrecord@0"]
    (tmp_path / "2.tfrecord").write_bytes(first + second)
    addresses.append(f"2.tfrecord@{len(first)}")
    (tmp_path / "tf.txt").write_text("".join(f'{a} {{"label": 7}}\n' for a in addresses))
    return open_images(tmp_path / "tf.txt")


def test_shard_offsets(shard_list):
    assert [shard_list.read(0), shard_list.read(1)] == [b"two", b"one"]
    assert shard_list.file(0) is None
    for index, reason in [(2, "no record starts"), (3, "cut off"), (4, "missing file")]:
        with pytest.raises(UnreadableImage, match=reason):
            shard_list.read(index)


def test_the_checksum_is_the_one_that_tensorboard_writes():
    from tensorboard.summary.writer.record_writer import RecordWriter

    for payload in (b"", b"one", bytes(70_000)):
        RecordWriter(stream := io.BytesIO()).write(payload)
        assert stream.getvalue()[:-4] == record(payload)[:-4]


def test_another_set_with_the_same_shard_names_is_refused(tmp_path):
    for name, size in (("train", 5), ("val", 9)):
        one = record(example(image=bytes(size)))
        (tmp_path / name).mkdir()
        for shard in "ab":
            (tmp_path / name / shard).write_bytes(one * 3)
    (tmp_path / "val.txt").write_text(f"a@0 0\nb@0 0\nb@{len(one)} 1\n")
    assert open_images(tmp_path / "val.txt", tmp_path / "val").read(2) == bytes(9)
    with pytest.raises(FoproError, match=f"not those that.*no record starts at b@{len(one)}"):
        open_images(tmp_path / "val.txt", tmp_path / "train")


def test_a_damaged_shard_gives_bytes_or_a_reason(shard_list, tmp_path):
    rng, original, refused = random.Random(0), (tmp_path / "0.tfrecord").read_bytes(), 0
    for _ in range(300):
        data = bytearray(original)
        data[rng.randrange(50)] = rng.randrange(256)
        (tmp_path / "0.tfrecord").write_bytes(data)
        try:
            assert isinstance(shard_list.read(1), bytes)
        except UnreadableImage:
            refused += 1
    assert refused > 50


@pytest.fixture(scope="module")
def data_dirs(tmp_path_factory, offline):
    """One set in each file format. An image's shade is 10 * its number; odd ones are "ant"."""
    import tensorflow_datasets as tfds

    top = tmp_path_factory.mktemp("tfds")
    for index in range(6):
        Image.new("RGB", (4, 4), (10 * index,) * 3).save(top / f"{index}.png")

    class Shades(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")
        pkg_dir_path = top

        def _info(self):
            label = tfds.features.ClassLabel(names=["zebra", "ant"])
            features = tfds.features.FeaturesDict({"img": tfds.features.Image(), "kind": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"train": self._generate_examples(True), "test": self._generate_examples(False)}

        def _generate_examples(self, labelled):
            for index in range(6):
                yield index, {"img": top / f"{index}.png", "kind": index % 2 if labelled else -1}

    config = tfds.download.DownloadConfig(try_download_gcs=False)
    for format in ("parquet", "array_record"):
        builder = Shades(data_dir=top / format, file_format=format)
        builder.download_and_prepare(download_config=config)

    # Only TensorFlow writes TFRecord, so copy the records over.
    folder = shutil.copytree(top / "array_record", top / "tfrecord") / "shades/1.0.0"
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": "tfrecord"}))
    for split in ("train", "test"):
        raw = builder.as_data_source(split).data_source
        shard = folder / f"shades-{split}.tfrecord-00000-of-00001"
        shard.write_bytes(b"".join(record(raw[row]) for row in range(6)))
    return top


@pytest.mark.parametrize("format", ["array_record", "parquet", "tfrecord"])
def test_tfds(data_dirs, format):
    images = open_images("tfds:shades", data_dirs / format)
    assert images.class_names == ("zebra", "ant")
    copy = pickle.loads(pickle.dumps(images))
    if format == "array_record":
        read = functools.partial(ImageSet.read_digests, images.for_workers())
        found = load_in_order(read, range(6), list.pop, piece=3, workers=1)
        assert list(itertools.chain(*found)) == images.read_digests(range(6))
    numbers = [decode_image(copy.read(i)).getpixel((0, 0))[0] // 10 for i in range(len(images))]
    assert sorted(numbers) == list(range(6))
    assert images.labels.tolist() == [number % 2 for number in numbers]
    assert "tensorflow" not in sys.modules

    if format == "parquet":  # TFDS would give the whole split, silently.
        with pytest.raises(FoproError, match="cannot slice"):
            open_images("tfds:shades:train[2:5]", data_dirs / format)
        return
    part = open_images("tfds:shades:1.0.0:train[2:5]", data_dirs / format)
    assert [part.read(i) for i in range(len(part))] == [images.read(i) for i in (2, 3, 4)]
    assert part.signature() != images.signature() == copy.signature()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tfds:", "NAME"),
        ("tfds:absent", "Prepare it"),
        ("tfds:shades:val", "It has: train, test"),
        ("tfds:shades:train[", "cannot read the split"),
        ("tfds:shades:test", "has no labels"),
    ],
)
def test_tfds_messages(data_dirs, spec, message):
    with pytest.raises(FoproError, match=message):
        open_images(spec, data_dirs / "array_record")
