"""The exported page in a real browser, opened as a file, with a fake camera."""

import contextlib
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import fopro_jax
from fopro_jax.cli.main import main
from fopro_jax.model import page as pages
from tests.conftest import unavailable


@pytest.fixture(scope="module")
def site(task, tmp_path_factory):
    try:
        pages._fetch_runtime()
    except fopro_jax.FoproError as error:
        unavailable(str(error))
    folder = tmp_path_factory.mktemp("site") / "new page"
    assert main(["export", str(task.trained), "--page", str(folder)]) == 0
    return folder


@pytest.fixture
def film(site, chromium, tmp_path):
    """film(picture) is the page, offline, in a browser whose camera shows that picture."""
    with sync_playwright() as playwright, contextlib.ExitStack() as browsers:

        def open_page(picture):
            picture.resize((640, 480)).save(file := tmp_path / "camera.mjpeg", "JPEG", quality=95)
            flags = "use-fake-ui-for-media-stream", "use-fake-device-for-media-stream"
            flags += (f"use-file-for-fake-video-capture={file}",)
            browser = playwright.chromium.launch(
                executable_path=chromium, args=[f"--{x}" for x in flags]
            )
            browsers.callback(browser.close)
            page = browser.new_page(offline=True, viewport={"width": 360, "height": 640})
            page.goto((site / "index.html").as_uri())
            expect(page.locator("#label")).to_have_text("Ready")
            return page

        yield open_page


def test_the_camera_and_chosen_photos_get_predicts_labels(task, film):
    photos = sorted(task.root.glob("test/*/1.jpg"))
    labels = [one.label for one in fopro_jax.load(task.trained).predict(photos)]
    assert sorted(labels) == ["<b>red", "=1+1", "blue"]
    page = film(Image.open(photos[0]))
    page.get_by_role("button", name="Use the camera").dblclick()
    expect(page.locator("#label")).to_have_text(labels[0])
    expect(page.locator("#rate")).to_have_text(re.compile(r"\d+ frames a second"))
    for photo, label in zip(photos[::-1], labels[::-1], strict=True):
        page.locator("#file").set_input_files(photo)
        expect(page.locator("#label")).to_have_text(label)
    expect(page.get_by_role("button", name="Use the camera")).to_be_in_viewport(ratio=1)
    assert page.locator("b").count() == 0
    page.locator("#file").set_input_files(task.root / "web/blue/page.jpg")
    expect(page.locator("#problem")).to_contain_text("cannot read that file")


def test_a_covered_lens_is_unknown(film):
    page = film(Image.fromarray(np.random.default_rng(0).integers(2, 12, (480, 640, 3), np.uint8)))
    page.get_by_role("button", name="Use the camera").click()
    expect(page.locator("#label")).to_have_text("unknown")


def test_only_the_pinned_runtime_is_taken(task, tmp_path, monkeypatch, capsys):
    command = ["export", str(task.trained), "--page", str(tmp_path / "page")]
    (tmp_path / "other.tgz").write_bytes(b"not it")
    assert main([*command, "--runtime", str(tmp_path / "other.tgz")]) == 2
    assert f"is not {pages.PACKAGE}" in capsys.readouterr().err
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert main(command) == 2
    assert "Install Node.js" in capsys.readouterr().err and not (tmp_path / "page").exists()
