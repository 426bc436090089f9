import errno
import hashlib
import http.server
import logging
import os
import threading
import time
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants, errors

from fopro_jax.encoders import hub
from fopro_jax.encoders.registry import ENCODERS
from fopro_jax.errors import FoproError

REPO, PINNED, OTHER = "someone/net", "a" * 40, "b" * 40


def digest(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """cache(commit, content) stores weights as a download of `main` does. There is no network."""

    def offline(*args, **kwargs):
        raise ConnectionError

    def store(commit, content):
        folder = tmp_path / "models--someone--net"
        (folder / "snapshots" / commit).mkdir(parents=True)
        (folder / "snapshots" / commit / hub.WEIGHTS_FILE).write_bytes(content)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs" / "main").write_text(commit)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", offline)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    monkeypatch.setitem(hub.PINS, REPO, hub.Pin(PINNED, digest(b"pinned")))
    return store


def test_every_shipped_repository_is_pinned():
    assert {spec.repo for spec in ENCODERS.values()} - {None} == set(hub.PINS)


def test_a_pin_outlives_a_change_on_main(cache):
    cache(OTHER, b"changed")
    with pytest.raises(FoproError, match=f"not cached.*network.*resolve/{PINNED}/model"):
        hub.hub_file(REPO)
    cache(PINNED, b"pinned")
    cache("c" * 40, b"changed again")
    assert hub.hub_file(REPO).read_bytes() == b"pinned"


def test_the_pinned_weights_are_found_under_another_commit(cache):
    cache(OTHER, b"pinned")
    assert hub.hub_file(REPO).parent.name == OTHER


def test_a_repository_without_a_pin_follows_main(cache, monkeypatch):
    monkeypatch.delitem(hub.PINS, REPO)
    cache(OTHER, b"changed")
    assert hub.hub_file(REPO).read_bytes() == b"changed"


def test_the_size_is_told_before_the_download(cache, monkeypatch, caplog):
    def download(repo, filename, revision):
        assert "(1.50GB)" in caplog.text
        return revision

    metadata = SimpleNamespace(size=1_500_800_904)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url, timeout: metadata)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with caplog.at_level(logging.INFO, hub.logger.name):
        assert hub.hub_file(REPO).name == PINNED


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.EntryNotFoundError, "has no model.safetensors"),
        (errors.LocalEntryNotFoundError, "downloading it failed"),
        (TimeoutError, "downloading it failed"),
    ],
)
def test_a_failure_gets_our_message_on_old_hub_versions_too(cache, monkeypatch, error, message):
    def fail(*args, **kwargs):
        raise error("no")

    monkeypatch.delattr(errors, "RemoteEntryNotFoundError", raising=False)  # Added in 1.0.
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", fail)
    with pytest.raises(FoproError, match=message):
        hub.hub_file(REPO)


@pytest.mark.parametrize(
    ("folder", "name", "trusted"),
    [("blobs", "f" * 64, True), ("blobs", "f" * 40, False), ("mine", "f" * 64, False)],
)
def test_only_the_caches_own_names_spare_hashing(tmp_path, folder, name, trusted):
    link = tmp_path / "snapshots" / PINNED / hub.WEIGHTS_FILE
    link.parent.mkdir(parents=True)
    (tmp_path / folder).mkdir()
    (tmp_path / "shared").write_bytes(b"content")
    try:
        (tmp_path / folder / name).symlink_to(tmp_path / "shared")
        link.symlink_to(f"../../{folder}/{name}")
    except OSError:
        pytest.skip("needs the right to make links")
    assert hub.sha256(link) == (name if trusted else digest(b"content"))


def test_a_real_blob_is_named_by_its_content(download):
    download("facebook/dinov2-small")
    path = hub.hub_file("facebook/dinov2-small")
    assert hub.sha256(path) == digest(path.read_bytes()) == hub.PINS["facebook/dinov2-small"].sha256


def test_weights_that_change_get_another_hash(tmp_path):
    file = tmp_path / hub.WEIGHTS_FILE
    file.write_bytes(b"first")
    first = file.stat()
    assert hub.sha256(file) == digest(b"first")
    while file.stat().st_ctime_ns == first.st_ctime_ns:  # As `cp --preserve` does.
        file.write_bytes(b"other")
        os.utime(file, ns=(first.st_atime_ns, first.st_mtime_ns))
    assert hub.sha256(file) == digest(b"other")


@pytest.fixture
def busy_hub(tmp_path, monkeypatch):
    """A hub on this machine. It first answers with each status that is put in the list."""
    statuses = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop() if statuses else 200)
            for header in {"ETag": "1", "X-Repo-Commit": PINNED, "Content-Length": 7}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever).start()
        yield statuses
        server.shutdown()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_ends_a_download_only_if_it_stays_busy(busy_hub, status):
    busy_hub[:] = [status] * 99
    with pytest.raises(FoproError, match=f"answered {status}.*again later"):
        hub.hub_file(REPO)
    busy_hub[:] = [status] * 2
    assert hub.hub_file(REPO).read_bytes() == b"weights"


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "No space left on device"),
        OSError(errno.EROFS, "Read-only file system"),
        RuntimeError("I/O error: No space left on device (os error 28)"),
    ],
)
def test_a_fault_of_the_disk_is_not_blamed_on_the_network(busy_hub, monkeypatch, error):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mock.Mock(side_effect=error))
    with pytest.raises(FoproError, match="HF_HOME") as raised:
        hub.hub_file(REPO)
    assert str(error) in str(raised.value) and "network" not in str(raised.value)
