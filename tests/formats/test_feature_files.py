import pickle
from pathlib import Path

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from fopro_jax.errors import FoproError
from fopro_jax.formats.feature_files import FeatureSet, load_features, save_features

BLOCKS = np.random.default_rng(0).random((3, 4, 5), np.float32)
ROWS, LABELS = BLOCKS.reshape(12, 5), np.repeat(np.arange(3), 4)


@pytest.fixture(params=[".npz", ".plk", ".hdf5", ".parquet", ".pt"])
def file(request, tmp_path, need):
    path = tmp_path / f"features{request.param}"
    match path.suffix:
        case ".npz":
            save_features(path, FeatureSet(features=ROWS, labels=LABELS, class_names=tuple("012")))
        case ".plk":
            path.write_bytes(pickle.dumps({np.int64(i): list(b) for i, b in enumerate(BLOCKS)}))
        case ".hdf5":
            with h5py.File(path, "w") as out:
                out["all_feats"] = np.pad(ROWS, ((0, 4), (0, 0)))
                out["all_labels"], out["count"] = np.pad(LABELS, (0, 4)).astype("f4"), [12]
        case ".parquet":
            table = pyarrow.table({"embedding": list(ROWS), "class_name": LABELS.astype(str)})
            pyarrow.parquet.write_table(table, path)
        case ".pt":
            need("torch").save(need("torch").tensor(BLOCKS), path)
    return path


def test_every_format_reads_alike(file):
    found = load_features(file)
    np.testing.assert_array_equal(found.features, ROWS)
    np.testing.assert_array_equal(found.labels, LABELS)
    assert (found.class_names, found.class_splits) == (("0", "1", "2"), None)


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cut_off_file_is_named(file, kept):
    content = file.read_bytes()
    file.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(FoproError, match=file.name):
        load_features(file)


def test_the_name_encoder_is_kept_and_version_1_has_none(tmp_path):
    arrays = {"features": ROWS, "labels": LABELS, "class_names": tuple("abc")}
    arrays |= {"class_splits": ("test",) * 3, "name_embeddings": np.eye(3)}
    save_features(tmp_path / "new.npz", FeatureSet(**arrays, name_encoder="mine"))
    assert load_features(tmp_path / "new.npz").split("test").name_encoder == "mine"
    np.savez(tmp_path / "old.npz", format_version=1, **arrays)
    old = load_features(tmp_path / "old.npz")
    assert old.name_encoder is None
    np.testing.assert_array_equal(old.name_embeddings, np.eye(3))


def test_a_split_renumbers_its_classes():
    whole = FeatureSet(
        features=ROWS,
        labels=LABELS,
        class_names=tuple("abc"),
        class_splits=("test", "train", "test"),
        name_embeddings=np.eye(3),
    )
    test = whole.split("test")
    assert test.class_names == ("a", "c")
    np.testing.assert_array_equal(test.features[test.labels == 1], BLOCKS[2])
    np.testing.assert_array_equal(test.name_embeddings, np.eye(3)[[0, 2]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": np.where(LABELS[:, None] == 2, np.inf, ROWS)}, "row 8, of class 'c'"),
        ({"features": BLOCKS}, r"features is float32 of shape \[3, 4, 5\]"),
        ({"labels": LABELS + 1}, "whole numbers from 0 to 2"),
        ({"class_splits": ["train"]}, "must be 3 names"),
        ({"name_embeddings": np.eye(2)}, r"shape \[3, e\]"),
        ({"class_names": np.array(list("abc"), object)}, "not objects"),
        ({"name_encoder": ["a", "b"]}, "must be one name"),
        ({"format_version": [1, 2]}, "another version"),
        ({"format_version": 99}, "another version"),
    ],
)
def test_a_faulty_array_is_named(tmp_path, changes, message):
    arrays = {"features": ROWS, "labels": LABELS, "class_names": list("abc")} | changes
    np.savez(tmp_path / "features.npz", **arrays)
    with pytest.raises(FoproError, match=message):
        load_features(tmp_path / "features.npz")


def test_classes_of_unequal_width_are_named(tmp_path):
    (tmp_path / "a.plk").write_bytes(pickle.dumps({"cat": ROWS, "dog": ROWS[:, :4]}))
    with pytest.raises(FoproError, match="'dog' has 4 dimensions, but class 'cat' has 5"):
        load_features(tmp_path / "a.plk")


def test_a_pickle_runs_no_code(tmp_path):
    class Marks:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "a.plk").write_bytes(pickle.dumps({"cat": Marks()}))
    with pytest.raises(FoproError, match=r"a\.plk"):
        load_features(tmp_path / "a.plk")
    assert not (tmp_path / "ran").exists()
