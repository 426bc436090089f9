import collections
import dataclasses

import numpy as np
import pytest
from PIL import Image

from fopro_jax.data import images as reader
from fopro_jax.data import stores
from fopro_jax.data.images import UnreadableImage, decode_image
from fopro_jax.data.picture import Picture
from fopro_jax.data.sources import open_source
from fopro_jax.features import contents
from fopro_jax.features import sweep as module
from fopro_jax.features.contents import content_ids, content_of
from fopro_jax.features.products import Product
from fopro_jax.features.sweep import sweep
from fopro_jax.formats.value_cache import ValueCache


@dataclasses.dataclass
class Inverter:
    """A network of single pixels, which notes how it is used."""

    call_size: int
    compiled: bool = False
    calls: list[int] = dataclasses.field(default_factory=list)

    def runner(self, size):
        def run(inputs):
            self.calls.append(len(inputs) // 3)
            assert len(inputs) <= 3 * size <= 3 * self.call_size
            return ~inputs.reshape(-1, 3)

        self.compiled = True
        return run


def draw(file, number):
    Image.new("RGB", (1 + number % 7, 2), (number, 1, 2)).save(file)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """150 images, of which number 70 is damaged."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "images/cat").mkdir(parents=True)
    for number in range(150):
        draw(tmp_path / f"images/cat/{number:03}.png", number)
    (tmp_path / "images/cat/070.png").write_bytes(b"rubbish")
    return tmp_path / "images"


def products(network):
    # These are pickled by value, since a worker could not import this module.
    def corner(picture):
        return bytes(picture.decoded(4).getpixel((0, 0)))

    def width(picture):
        return b"." * picture.decoded(5).width

    return [Product(make=corner, recipe="a", network=network), Product(make=width, recipe="b")]


def expected(number):
    return [bytes([255 - number, 254, 253]), b"." * (1 + number % 7)]


def check(results):
    assert isinstance(results.pop(70), UnreadableImage)
    assert results == [expected(number) for number in range(150) if number != 70]


@pytest.mark.parametrize("seed", range(6))
def test_only_what_the_caches_lack_is_made_and_counted(folder, seed, monkeypatch):
    rng, totals, bar = np.random.default_rng(seed), {}, module.progress_bar
    network = Inverter(int(rng.choice([1, 2, 7, 40, 200])))
    has = rng.random((2, 150)) < rng.choice([0.3, 0.9], (2, 1))
    has[:, 70] = False
    for product, rows in zip(products(network), has, strict=True):
        list(sweep(open_source(folder).take(rows), [product], ""))
    network.calls.clear()
    monkeypatch.setattr(
        module,
        "progress_bar",
        lambda name, total, unit: bar(name, totals.setdefault(name, total), unit),
    )
    check(list(sweep(open_source(folder), products(network), "work")))
    assert sum(network.calls) == np.sum(~has[0]) - 1
    assert totals == {"work": np.sum(~has.all(axis=0))}


def test_a_job_reads_and_decodes_each_file_once(folder, monkeypatch):
    counts, read, flatten = collections.defaultdict(list), stores.read_file, reader._flatten
    monkeypatch.setattr(stores, "read_file", lambda f: counts["reads"].append(f) or read(f))
    monkeypatch.setattr(reader, "_flatten", lambda x: counts["decodes"].append(x) or flatten(x))
    (folder / "cat/070.png").unlink()
    for reads, decodes, compiled in (149 + module._PROBES, 149, True), (149, 0, False):
        images, network = open_source(folder), Inverter(4)
        counts.clear()
        first, second = products(network)
        list(sweep(images, [first], "", also=[second]))
        assert next(sweep(images.take([9]), [second], "")) == expected(9)[1:]
        assert content_ids(images) == [
            content_of(f.read_bytes()) for f in sorted(folder.glob("*/*"))
        ]
        assert (len(counts["reads"]), len(counts["decodes"])) == (reads, decodes)
        assert network.compiled == compiled


def test_a_value_that_is_lost_during_the_pass_is_made_again(folder, monkeypatch):
    monkeypatch.setattr(ValueCache, "holds", lambda cache, keys: [True for _ in keys])
    check(list(sweep(open_source(folder), products(Inverter(4)), "")))


def test_a_file_that_changes_never_lends_its_values_to_another(folder):
    images, (first, second) = open_source(folder).take([3]), products(Inverter(4))
    list(sweep(images, [first], ""))
    draw(images.file(0), 200)
    assert list(sweep(images, [first, second], "")) == [expected(200)]
    draw(images.file(0), 3)
    assert list(sweep(open_source(images), [first, second], "")) == [expected(3)]


def test_workers_give_what_threads_do(folder, monkeypatch):
    monkeypatch.setenv("FOPRO_WORKERS", "3")
    check(list(sweep(sorted(folder.glob("*/*")), products(Inverter(40)), "")))


def test_a_failed_call_reaches_the_caller(folder, monkeypatch):
    monkeypatch.setattr(Inverter, "runner", lambda network, size: lambda inputs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(sweep(open_source(folder), products(Inverter(4)), ""))


@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_a_shared_decode_is_the_one_that_each_would_get_alone(tmp_path, kind):
    pixels = np.random.default_rng(0).integers(256, size=(90, 130, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := tmp_path / f"a.{kind}")
    picture = Picture(file.read_bytes())
    for side in 20, 90, 45, 46, 11, 22:
        assert picture.decoded(side).tobytes() == decode_image(picture.data, side).tobytes()
    assert picture.decoded(46) is picture.decoded(90)


def test_contents_are_in_order_across_chunks(folder, monkeypatch):
    monkeypatch.setattr(contents, "_CHUNK", 16)
    files = sorted(folder.glob("*/*"))
    assert content_ids(open_source(folder)) == [content_of(file.read_bytes()) for file in files]
