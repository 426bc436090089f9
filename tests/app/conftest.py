"""A tiny real run of coloured blotches, a generated larger one, and a browser to open them in."""

import contextlib
import csv
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import fopro_jax
from benchmarks.review_speed import generate_run

COLOURS = {"<b>red": (200, 50, 50), "=1+1": (50, 180, 60), "blue": (50, 70, 200)}
SETTINGS = {"encoder.name": "convnet", "encoder.weights": "random", "image_size": 16}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("blotches"), np.random.default_rng(0)

    def paint(colour, path):
        pixels = np.clip(np.array(colour) + rng.normal(0, 30, (6, 6, 1)), 0, 255).astype(np.uint8)
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((96, 80), Image.Resampling.BICUBIC).save(root / path)

    for split, count in (("web", 20), ("real", 3), ("test", 2), ("unlabelled", 2)):
        for name, colour in COLOURS.items():
            for number in range(count):
                paint(colour, f"{split}/{name}/{number}.jpg")
    odd_name = os.fsdecode(b'blue/<img src=x>"caf\xe9", 1.jpg')
    paint(COLOURS["<b>red"], f"web/{odd_name}")
    (root / "web/blue/page.jpg").write_text("<html>Not found</html>")
    shutil.copy(root / "test/blue/0.jpg", root / "web/blue/leak.jpg")
    shutil.copy(root / "web/blue/1.jpg", root / "web/=1+1/twin.jpg")

    def train(run, data=root, settings=None, **more):
        config = fopro_jax.load_config("default", SETTINGS | (settings or {"encoders": "encoder"}))
        more = {"unlabelled": data / "unlabelled"} | more
        sources = (data / name for name in ("web", "real", "test"))
        return fopro_jax.train(*sources, workdir=run, config=config, **more)

    trained = tmp_path_factory.mktemp("trained") / "run"
    train(trained)
    return SimpleNamespace(root=root, train=train, trained=trained, odd_name=odd_name)


@pytest.fixture
def run(task, tmp_path):
    return shutil.copytree(task.trained, tmp_path / "run")


@pytest.fixture
def bad_query(tmp_path):
    """Two classes of 359 files that are all flagged. Their long names differ in the middle."""
    return generate_run(tmp_path, 2 * 359, [f"{'x' * 50}{k}{'y' * 49}" for k in "AB"], junk=1)


@pytest.fixture(scope="session")
def table():
    """table(file) is a CSV's (verdict, label) by source and path, read without this package."""

    def read(file):
        if not file.exists():
            return {}
        with file.open(newline="", errors="surrogateescape") as stream:
            rows = [
                {key: cell.removeprefix("'") for key, cell in row.items()}
                for row in csv.DictReader(stream)
            ]
        return {
            f"{row.get('source', 'web')}:{row['path']}": (row["verdict"], row["label"])
            for row in rows
        }

    return read


@pytest.fixture
def serve():
    with contextlib.ExitStack() as apps:
        yield lambda run, **more: apps.enter_context(fopro_jax.open_review(run, **more))


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-background-networking"]
        )


@pytest.fixture
def visit(browser, serve):
    """visit(url, view) opens a tab. Tabs share their storage, and may load only from the app."""
    faults = []
    with browser.new_context() as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))

        def open_tab(url, view="source=web&sort=path"):
            page = context.new_page()
            page.goto(f"{url}#{view}")
            expect(page.locator("#grid")).to_have_attribute("aria-busy", "false")
            return page

        yield open_tab
    assert not faults
