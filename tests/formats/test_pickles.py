import argparse
import collections
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.pickles import load_pickle, load_torch

both_formats = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


@pytest.fixture
def torch(need):
    return need("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@both_formats
def test_tensors_of_every_type_and_layout(torch, path, zipped):
    base = torch.arange(24.0).reshape(2, 3, 4)
    types = ["float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {name: base.to(getattr(torch, name))[1:] for name in types} | {
        "transposed": base.permute(2, 0, 1),
        "sliced": base[1, ::2, 1:],
        "broadcast": base[0, 0].expand(50, 4),
        "scalar": base[1, 2, 3],
        "empty": base[:0],
        "parameter": torch.nn.Parameter(base),
    }
    torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
    loaded = load_torch(path)
    assert list(loaded) == list(tensors)
    for name, tensor in tensors.items():
        assert f"torch.{loaded[name].dtype.name}" == str(tensor.dtype)
        np.testing.assert_array_equal(
            loaded[name].astype(float), tensor.detach().double(), strict=True
        )


@both_formats
def test_the_harmless_extras_of_a_checkpoint(torch, path, zipped):
    extras = {
        "args": argparse.Namespace(lr=0.1, tags={"a"}),
        "best": np.float64(0.5),
        "log": collections.defaultdict(list, loss=[1.0]),
        "milestones": collections.Counter([30, 60]),
        "shape": torch.Size([2, 3]),
    }
    checkpoint = {"model": torch.nn.BatchNorm1d(2).state_dict(), "on": torch.device("cuda", 1)}
    checkpoint["folder"] = path.parent
    torch.save(checkpoint | extras, path, _use_new_zipfile_serialization=zipped)
    loaded = load_torch(path)
    assert loaded.pop("model")["running_var"].tolist() == [1, 1]
    assert loaded == extras | {"on": "cuda:1", "folder": str(path.parent)}


def test_a_real_checkpoint_from_before_pytorch_1_6(shared):
    state = load_torch(shared("mini_imagenet_conv4.pth"))["params"]
    assert state["encoder.0.0.weight"].shape == (64, 3, 3, 3)
    assert (state["encoder.3.1.running_var"] > 0).all()


@pytest.mark.parametrize("protocol", range(6))
def test_features_in_every_protocol(path, protocol):
    matrix = np.random.default_rng(0).random((3, 4), np.float32)
    arrays = [matrix, matrix, matrix.T, matrix[:0], matrix.astype(">f8"), np.array(["a", "bé"])]
    features = collections.defaultdict(list, {np.int64(7): arrays, np.str_("cat"): [[1.0, 2.0]]})
    path.write_bytes(pickle.dumps(features, protocol))
    loaded = load_pickle(path)
    assert loaded["cat"] == [[1.0, 2.0]]
    for got, want in zip(loaded[7], arrays, strict=True):
        np.testing.assert_array_equal(got, want)


def test_tensors_in_a_plain_pickle(torch, path):
    path.write_bytes(pickle.dumps({0: torch.arange(3.0)}))
    assert load_pickle(path)[0].tolist() == [0, 1, 2]


@both_formats
def test_code_is_refused_by_name_and_not_run(torch, path, zipped):
    marker = path.with_name("ran")

    class CreatesAFile:
        def __reduce__(self):
            return open, (str(marker), "w")

    torch.save({"x": CreatesAFile()}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(FoproError, match=r"io\.open.*could run code"):
        load_torch(path)
    path.write_bytes(pickle.dumps(CreatesAFile()))
    with pytest.raises(FoproError, match=r"io\.open"):
        load_pickle(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps(np.array([{}, 1], object)), "object array"),
        (pickle.dumps(np.zeros(1, [("a", object)])), "dtype 'V8'"),
        (b"cnumpy\ndtype\n(N}Vx\nK\x01stb.", "sets the state of a type"),
        (b"\x80\x05\x96" + struct.pack("<Q", 2**40), "damaged"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**40), "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["objects", "record", "class-state", "long-bytearray", "long-bytes", "lfs"],
)
def test_refusals(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FoproError, match=message) as refusal:
        load_pickle(path)
    assert "MemoryError" not in str(refusal.value)


def test_a_missing_file(path):
    with pytest.raises(FoproError, match="No such file"):
        load_torch(path)


@pytest.mark.parametrize("layout", [b"K\x01K\x05\x85", b"K\x00K\x06\x85"], ids=["offset", "shape"])
def test_a_tensor_outside_its_storage(torch, path, layout):
    torch.save(torch.zeros(5), path)
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(name, data.replace(b"K\x00K\x05\x85", layout))
    with pytest.raises(FoproError, match="outside its storage"):
        load_torch(path)


@pytest.mark.parametrize("kind", ["zip", "legacy", "pickle"])
def test_damage_gives_a_message_and_little_allocation(torch, path, kind):
    content = {"a": np.ones((2, 3), np.float32), "b": [np.int64(1), argparse.Namespace(x="y")]}
    if kind == "pickle":
        path.write_bytes(pickle.dumps(content, 5))
    else:
        content["t"] = torch.ones(3, 2).T
        torch.save(content, path, _use_new_zipfile_serialization=kind == "zip")
    sound, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    tracemalloc.start()
    try:
        for trial in range(300):
            data = bytearray(sound)
            at = rng.integers(len(data))
            data[at : at + 1 if trial % 4 else None] = rng.bytes(rng.choice([0, 1, 1, 1, 4]))
            path.write_bytes(data)
            try:
                (load_pickle if kind == "pickle" else load_torch)(path)
            except FoproError as error:
                assert "MemoryError" not in str(error)
                refused += 1
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert refused > 150
    assert peak < 20e6
