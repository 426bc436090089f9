"""`fopro serve`, as a process of its own."""

import http.client
import io
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import fopro_jax
from fopro_jax.app.server import MAX_UPLOAD


@pytest.fixture(scope="module")
def ask(task):
    command = [sys.executable, "-m", "fopro_jax", "serve", task.trained]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        address = process.stdout.readline().strip().removeprefix("http://")

        def request(path, body=None, **headers):
            connection = http.client.HTTPConnection(address, timeout=120)
            connection.request("GET" if body is None else "POST", path, body, headers)
            with connection.getresponse() as reply:
                answer = reply.status, json.load(reply)
            connection.close()
            return answer

        try:
            assert address.startswith("127.0.0.1:")
            yield request
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def form(*files):
    part = b'--x\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n%b\r\n'
    return b"".join(part % file for file in files) + b"--x--\r\n"


def test_eight_clients_get_the_answers_of_predict(task, ask):
    Image.new("RGB", (40, 40)).save(blank := io.BytesIO(), "PNG")
    uploads = [file.read_bytes() for file in sorted(task.root.glob("test/*/*"))]
    uploads += [blank.getvalue(), b"", b"<html>", uploads[0][:300]]
    expected = fopro_jax.load(task.trained).predict(uploads, top=2)
    assert any(one.is_unknown for one in expected) and sum(bool(x.problem) for x in expected) == 3
    with ThreadPoolExecutor(8) as clients:
        replies = clients.map(lambda upload: ask("/predict?top=2", upload), 20 * uploads)
    for (status, reply), one in zip(replies, 20 * expected, strict=True):
        if one.problem:
            assert status == 400 and one.problem in reply["error"]
            continue
        assert (status, reply["label"], reply["unknown"]) == (200, one.label, one.is_unknown)
        assert reply["confidence"] == pytest.approx(one.confidence, abs=1e-3)
        assert [x["label"] for x in reply["top"]] == [name for name, _ in one.top]


def test_forms_limits_and_health(task, ask):
    photo = (task.root / "test/blue/0.jpg").read_bytes()
    kind = {"Content-Type": "multipart/form-data; boundary=x"}
    assert ask("/predict", form(photo), **kind) == ask("/predict", photo)
    assert ask("/health") == (200, {"status": "ok", "classes": ["<b>red", "=1+1", "blue"]})
    refusals = {
        "2 files": (400, ask("/predict", form(photo, photo), **kind)),
        "whole number": (400, ask("/predict?top=many", photo)),
        "32 MiB": (413, ask("/predict", bytes(MAX_UPLOAD + 1))),
        "method": (405, ask("/predict")),
        "not trusted": (400, ask("/health", Host="elsewhere.example")),
    }
    for words, (expected, (status, reply)) in refusals.items():
        assert status == expected and words in reply["error"]
