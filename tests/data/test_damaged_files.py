"""Seeded damage to each kind of file that users supply. FOPRO_MUTATIONS sets how many."""

import gzip
import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy

from fopro_jax.data.sources import open_images
from fopro_jax.encoders.weights import read_state_dict
from fopro_jax.encoders.word_vectors import read_word_vectors
from fopro_jax.errors import FoproError
from fopro_jax.formats.feature_files import load_features
from fopro_jax.formats.name_maps import read_name_map
from fopro_jax.jobs.export_cleaned import read_cleaned
from fopro_jax.jobs.inputs import open_sets
from fopro_jax.review.corrections import read_corrections

STORED = Path(__file__).parents[1] / "fixtures" / "format_1"
MUTATIONS = int(os.environ.get("FOPRO_MUTATIONS", 200))
PIECES = [
    *(bytes([byte]) for byte in b"\"',;:@{}[]/\\#.-0 \t\r\n\0\x80\xff"),
    *(b"\xef\xbb\xbf", b"../", b"nan", b"1e999", b"9" * 5000, b"[" * 5000, "²İ".encode()),
]
VECTORS = np.arange(12, dtype="<f4").reshape(4, 3)
GLOVE = b"cat 0.1 0.2 0.3\ndog -1 2e-3 4\n"


def npz():
    stream = io.BytesIO()
    np.savez_compressed(stream, features=VECTORS, labels=[0, 0, 1, 1], class_names=["a", "b"])
    return stream.getvalue()


def parquet():
    stream = io.BytesIO()
    table = pyarrow.table({"embedding": list(VECTORS), "class_name": list("aabb")})
    pyarrow.parquet.write_table(table, stream)
    return stream.getvalue()


def words(path):
    return read_word_vectors(path, {"cat", "dog"})


SAMPLES = {
    "web.csv": (b'path,label\nred/0.png,red\n"blue/0.png",blue\n', open_images),
    "web.txt": (b'red/0.png 0\nblue/0.png {"label": 1, "sample_weight": 2}\n', open_images),
    "shots.txt": (b"red/0.png@red\nblue/0.png@sky blue\n", open_images),
    "corrections.csv": (
        b"path,verdict,label\nred/0.png,relabel,blue\nblue/0.png,drop,\n",
        lambda path: read_corrections(
            path, open_sets(STORED / "photos", None, {}, None, 0).catalogue
        ),
    ),
    "labels.csv": ((STORED / "run/labels.csv").read_bytes(), lambda at: read_cleaned(at.parent)),
    "names.txt": (b"n01 house finch, linnet\nn02 robin\n", read_name_map),
    "names.csv": (b"id,name\n001,finch\n002,robin\n", read_name_map),
    "names.json": (b'{"0": ["n01", "finch"], "n02": "robin"}', read_name_map),
    "glove.txt": (GLOVE, words),
    "glove.txt.gz": (gzip.compress(GLOVE, mtime=0), words),
    "word2vec.bin": (b"2 3\ncat " + VECTORS[0].tobytes() + b"\ndog " + VECTORS[1].tobytes(), words),
    "features.npz": (npz(), load_features),
    "features.parquet": (parquet(), load_features),
    "weights.safetensors": (safetensors.numpy.save({"a": VECTORS}), read_state_dict),
    "features.plk": (pickle.dumps({0: list(VECTORS), 1: VECTORS.tolist()}), load_features),
}


def damage(data, rng):
    for _ in range(rng.integers(1, 4)):
        at, other = rng.integers(len(data) + 1, size=2)
        piece = PIECES[rng.integers(len(PIECES))]
        data = [
            data[:at],
            data[:at] + data[other:],
            data[:at] + piece + data[at:],
            data[:at] + piece + data[at + len(piece) :],
            data[:at] + rng.bytes(1) + data[at + 1 :],
        ][rng.integers(5)]
    return data


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_gets_our_own_error(tmp_path, name):
    (sound, read), rng = SAMPLES[name], np.random.default_rng(0)
    path, refused = shutil.copytree(STORED / "photos", tmp_path / "photos") / name, 0
    path.write_bytes(sound)
    assert read(path)
    for _ in range(MUTATIONS):
        path.write_bytes(damage(sound, rng))
        try:
            read(path)
        except FoproError as error:
            assert str(path.parent) in str(error)
            refused += 1
    assert refused
