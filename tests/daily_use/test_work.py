"""How often the default job touches each image."""

import collections

from fopro_jax.data import images, stores
from fopro_jax.features import embedder
from fopro_jax.features.contents import content_of


def test_a_job_decodes_each_file_once_and_its_rerun_only_reads_it(task, tmp_path, monkeypatch):
    reads, decodes = collections.Counter(), collections.Counter()
    read, load = stores.read_file, images.bit_depth.load_full_range

    def count_decode(image, reopen):
        if image.format == "JPEG":
            decodes[content_of(image.fp.getvalue())] += 1
        load(image, reopen)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(stores, "read_file", lambda file: reads.update([file]) or read(file))
    monkeypatch.setattr(images.bit_depth, "load_full_range", count_decode)
    size = "--config.image_size=48"  # A smaller view would have a smaller decode of its own.
    files = [*task.web.glob("*/1?.jpg"), *task.root.glob("test/*/[1-7].jpg")]
    contents = [content_of(file.read_bytes()) for file in files]
    assert task.train(tmp_path / "first", size) == 0
    assert {decodes[content] for content in contents} == {1}

    reads.clear()
    decodes.clear()
    monkeypatch.delattr(embedder, "_encoding")  # Nothing may be traced.
    assert task.train(tmp_path / "second", size) == 0
    assert {reads[file.resolve()] for file in files} == {1}
    assert {decodes[content] for content in contents} == {0}
