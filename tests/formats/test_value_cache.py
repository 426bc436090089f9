import contextlib
import os
import shutil

import pytest

from fopro_jax import cache
from fopro_jax.errors import FoproError
from fopro_jax.formats import value_cache as module
from fopro_jax.formats.value_cache import ValueCache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "fopro_jax" / "features"


def fill(recipe, values):
    with contextlib.closing(ValueCache(recipe)) as kept:
        for key, value in values.items():
            kept.put(key, value)
    return kept.path


def read(recipe, keys):
    with contextlib.closing(ValueCache(recipe)) as kept:
        return [kept.get(key) for key in keys]


def test_a_damaged_value_is_a_miss_and_can_be_put_again():
    path = fill("a", {b"1": b"first value", b"2": b"second value"})
    path.write_bytes(path.read_bytes().replace(b"first value", b"first valve"))
    assert read("a", [b"1", b"2"]) == [None, b"second value"]
    fill("a", {b"1": b"first value"})
    assert read("a", [b"1"]) == [b"first value"]


def test_a_damaged_file_starts_again():
    fill("a", {b"1": b"x"}).write_bytes(b"rubbish" * 1000)
    assert read("a", [b"1"]) == [None]
    fill("a", {b"1": b"y"})
    assert read("a", [b"1"]) == [b"y"]


def test_the_cache_stays_within_its_limit_and_loses_the_oldest(folder, monkeypatch):
    monkeypatch.setenv("FOPRO_CACHE_GB", "0.001")
    monkeypatch.setattr(module, "_SECONDS_BETWEEN_WRITES", 0)
    os.utime(fill("old", {b"1": bytes(600_000)}), (0, 0))
    fill("new", {bytes([k]): bytes(50_000) for k in range(60)})
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 1e6
    assert read("new", [bytes([0]), bytes([59])]) == [None, bytes(50_000)]
    assert read("old", [b"1"]) == [None]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("FOPRO_CACHE_GB", "5GB")
    with pytest.raises(FoproError, match="FOPRO_CACHE_GB"):
        ValueCache("a")


def test_a_digest_follows_the_code_that_it_names_and_no_other(tmp_path, monkeypatch):
    def digest_after_changing(file):
        with (tmp_path / "copy" / file).open("a") as stream:
            stream.write("x = 1\n")
        return cache.code_digest.__wrapped__(*cache.DECODING, "encoders/*.py")

    shutil.copytree(cache._PACKAGE, tmp_path / "copy")
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path / "copy")
    assert digest_after_changing("recipe/judging.py") == digest_after_changing("cli/main.py")
    files = ["cli/main.py", *cache.DECODING, "encoders/siglip.py"]
    assert len(set(map(digest_after_changing, files))) == len(files)
